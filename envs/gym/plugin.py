"""The plug-in of `env=gym`."""

import pkgutil
import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from flowrl.envs import DISCOVERY
from flowrl.envs.foreign.plugin import ForeignPlugin, files_among
from flowrl.envs.gym.settings import GymConfig
from flowrl.simulation.plugin import LeRobotArgs


class GymPlugin(ForeignPlugin[GymConfig]):
    _registration: EnvSpec | None = None

    def prepare(self) -> None:
        """A worker does not run the user's script, so an env that the script has registered travels with this."""
        found = gymnasium.registry.get(self.config.id)
        if found and (found.namespace or "") not in sys.modules:
            maker: Any = found.entry_point
            is_in_the_script = isinstance(maker, str) and maker.startswith("__main__:")
            self._registration = replace(found, entry_point=pkgutil.resolve_name(maker) if is_in_the_script else maker)

    def make(self) -> gymnasium.Env:
        if self._registration:
            gymnasium.registry.setdefault(self._registration.id, self._registration)
        unseen: dict[str, Any] = {"instruction": self.config.instruction, "privileged": self.config.privileged}
        return gymnasium.make("flowrl/Mapped-v0", disable_env_checker=True, **unseen, **self._mapping())

    def lerobot_args(self) -> LeRobotArgs:
        options = {"mapping": self._mapping(), "instruction": self.config.instruction}
        return LeRobotArgs({"type": "flowrl_gym"} | DISCOVERY | options)

    def name(self) -> str:
        return self.config.id

    def modules(self) -> list[str]:
        return re.split("[:/]", self.config.id, maxsplit=1)[:-1]

    def other_files(self) -> list[Path]:
        return files_among(self.config.kwargs)

    def _mapping(self) -> dict[str, Any]:
        config = self.config
        mapping = {name: getattr(config, name) for name in ("kwargs", "cameras", "state", "success", "max_steps")}
        at_the_end = {"success_at_end": True} if config.success_at_end else {}
        return {"gym_id": config.id} | mapping | config.rendering | at_the_end
