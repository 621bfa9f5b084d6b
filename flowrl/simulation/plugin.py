"""All that flowrl asks of a kind of simulator, besides the hooks of its Gymnasium env."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium

from flowrl.simulation import assets
from flowrl.simulation.contract import EnvFactory, EnvSpec, Simulation
from flowrl.simulation.settings import EnvConfig

if TYPE_CHECKING:
    from flowrl.data.sources import Source

FileChange = Callable[[str, Path], str]
"""From a file's role, such as ``meshes``, and its path, to what should stand in its place."""


@dataclass(frozen=True)
class LeRobotArgs:
    """How `lerobot-eval` makes the same env."""

    env: dict[str, Any]  # its ``--env.`` options
    eval: dict[str, Any] = field(default_factory=dict)  # and any ``--eval.`` ones
    finds_opengl: bool = False  # by itself, without MUJOCO_GL
    counts_by_task: bool = True  # whether it sees a suite's tasks, and plays its count of episodes in each


class EnvPlugin[C: EnvConfig](ABC):
    """A subclass writes `make` and `lerobot_args`. It is sent to the workers, so its module should not import torch."""

    def __init__(self, config: C) -> None:
        self.config = config

    @abstractmethod
    def make(self) -> gymnasium.Env: ...

    @abstractmethod
    def lerobot_args(self) -> LeRobotArgs: ...

    def name(self) -> str:
        """For a dataset that is recorded in it."""
        return "demonstrations"

    def prepare(self) -> None:  # noqa: B027
        """Called once, before any worker makes the env."""

    def at_size(self, size: Callable[[], list[int]]) -> C:
        """The settings, with the policy's image `size` if they leave that open."""
        return self.config

    def with_files(self, change: FileChange) -> C:
        """The settings, with each file that they name changed. A run copies those files, and watches them."""
        return self.config

    def fingerprint(self, role: str, file: Path) -> str:
        return assets.fingerprint(file)

    def copy(self, role: str, file: Path, folder: Path) -> Path:
        return assets.copy(file, folder)

    def modules(self) -> list[str]:
        """The user's own Python that making the env imports. A run watches it, but keeps no copy."""
        return []

    def other_files(self) -> list[Path]:
        """Any that a run watches in the same way."""
        return []

    def fast_simulation(self, make_env: EnvFactory, spec: EnvSpec, task: int | None, threads: int) -> Simulation | None:
        """One that plays `make_env`'s episodes faster, without images. It need play only this `task` of a suite."""
        return None

    def demonstrations(self) -> "Source | None":
        """Any that come with the env, for the coach to clone its teacher from."""
        return None


def plugin_for[C: EnvConfig](config: C) -> EnvPlugin[C]:
    return pkgutil.resolve_name(config.plugin)(config)
