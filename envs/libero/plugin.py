"""The plug-in of `env=libero`. Options that `LiberoSuite` does not cover go through lerobot's own env."""

from dataclasses import replace

import gymnasium

from flowrl.envs import DISCOVERY
from flowrl.envs.lerobot.plugin import LeRobotPlugin
from flowrl.envs.libero.env import LiberoSuite
from flowrl.envs.libero.install import fetch_scenes
from flowrl.simulation.plugin import LeRobotArgs

_COVERED = {"control_mode": "relative", "obs_type": "pixels_agent_pos", "is_libero_plus": False}


class LiberoPlugin(LeRobotPlugin):
    def prepare(self) -> None:
        fetch_scenes()

    def make(self) -> gymnasium.Env:
        config = self.config
        return LiberoSuite(config.options, config.max_steps, **config.rendering) if self._is_ours() else super().make()

    def lerobot_args(self) -> LeRobotArgs:
        config = self.config
        if not (self._is_ours() and config.rendering):
            return super().lerobot_args()
        mapping = {"options": config.options} | config.rendering
        mapping["stored_starts"] = config.options.get("init_states", True)
        return replace(super().lerobot_args(), env={"type": "flowrl_libero"} | DISCOVERY | {"mapping": mapping})

    def _is_ours(self) -> bool:
        config = self.config
        is_covered = all(config.options.get(name, value) == value for name, value in _COVERED.items())
        return is_covered and config.privileged is None and not config.package
