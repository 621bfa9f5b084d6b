"""The settings of `env=lerobot`."""

from dataclasses import dataclass, field
from typing import Any

from omegaconf import MISSING

from flowrl.envs.foreign.settings import ForeignConfig


@dataclass
class LeRobotConfig(ForeignConfig):
    type: str = MISSING
    """What lerobot-eval takes as --env.type."""
    options: dict[str, Any] = field(default_factory=dict)
    """Its other --env. options."""
    package: str | None = None
    """A package to import first, because it registers that type."""

    @property
    def plugin(self) -> str:
        is_libero = self.type == "libero"
        return "flowrl.envs.libero.plugin:LiberoPlugin" if is_libero else "flowrl.envs.lerobot.plugin:LeRobotPlugin"
