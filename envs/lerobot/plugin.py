"""The plug-in of `env=lerobot`."""

from pathlib import Path
from typing import Any

import gymnasium

from flowrl.envs import DISCOVERY, TASKS
from flowrl.envs.foreign.plugin import ForeignPlugin, files_among
from flowrl.envs.lerobot.env import LeRobotSuite
from flowrl.envs.lerobot.settings import LeRobotConfig
from flowrl.simulation.plugin import LeRobotArgs

_OUR_TYPES = (*TASKS, "so101_task", "so101_suite", "flowrl_gym")


class LeRobotPlugin(ForeignPlugin[LeRobotConfig]):
    def make(self) -> gymnasium.Env:
        return LeRobotSuite(max_steps=self.config.max_steps, privileged=self.config.privileged, **self._mapping())

    def lerobot_args(self) -> LeRobotArgs:
        config = self.config
        limit = {"max_episode_steps": config.max_steps}
        if config.rendering:  # then flowrl has to render for lerobot-eval too
            options = {"type": "flowrl_lerobot"} | DISCOVERY | {"mapping": self._mapping()}
            return LeRobotArgs(options, limit, counts_by_task=False)
        package = DISCOVERY if config.type in _OUR_TYPES else {"discover_packages_path": config.package}
        return LeRobotArgs({"type": config.type} | package | config.options, limit)

    def name(self) -> str:
        return self.config.type

    def modules(self) -> list[str]:
        return [self.config.package] if self.config.package else []

    def other_files(self) -> list[Path]:
        return files_among(self.config.options)

    def _mapping(self) -> dict[str, Any]:
        config = self.config
        return {"kind": config.type, "options": config.options, "package": config.package} | config.rendering
