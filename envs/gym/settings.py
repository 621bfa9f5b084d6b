"""The settings of `env=gym`."""

from dataclasses import dataclass, field
from typing import Any

from omegaconf import MISSING

from flowrl.envs.foreign.settings import ForeignConfig


@dataclass
class GymConfig(ForeignConfig):
    plugin = "flowrl.envs.gym.plugin:GymPlugin"
    id: str = MISSING
    """As for `gymnasium.make`. module:Id-v0 imports your module first."""
    kwargs: dict[str, Any] = field(default_factory=dict)
    """Its arguments."""
    cameras: dict[str, str] = field(default_factory=dict)
    """For each camera, the key of its image, render, or mujoco/NAME. Without any, it is the observation's pixels."""
    state: list[str] = field(default_factory=lambda: ["agent_pos"])
    """Keys, or slices of them, whose values are joined into the state."""
    success: str = "is_success"
    """The key of `info` that reports it, or terminated."""
    instruction: str | None = None
    """In place of the env's own."""
