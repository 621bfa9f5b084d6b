"""The `env` settings: how to make an env, how many to run, and how `lerobot-eval` makes the same one."""

import contextlib
import functools
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium
import psutil
from omegaconf import MISSING

from flowrl import hardware
from flowrl.envs.gl import NoOpenGLError, choose_backend
from flowrl.envs.suite import LeRobotSuite
from flowrl.errors import require, require_choice, require_within
from flowrl.rollout.pool import EnvPool
from flowrl.rollout.simulator import EnvFactory

_PLUGIN = {"discover_packages_path": "flowrl.envs"}
SO101_TASKS = {"so101_pick": "SO101Pick", "so101_pick_color": "SO101PickColor", "so101_place": "SO101Place"}


@dataclass
class EnvConfig:
    batch: int = 192  # envs per rank; the policy decides for half of them at a time
    workers: int | None = None  # processes per rank; unset: one per core, up to 16; 0: in the trainer's process
    timeout: float = 300  # seconds after which a silent worker counts as hung
    max_restarts: int = 5

    def __post_init__(self) -> None:
        require_within("env", self, batch=(1, 4096), workers=(0, 256), timeout=(0.01, 1e6), max_restarts=(0, 1_000_000))

    def factory(self) -> EnvFactory:
        raise NotImplementedError

    def lerobot_options(self) -> dict[str, Any]:
        """The ``--env.`` options of `lerobot-eval`."""
        raise NotImplementedError

    def follow(self, image_sizes: list[tuple[int, int]]) -> None:
        """Fill in what was left to the checkpoint, given the (height, width) of its cameras."""

    def open_pool(self) -> EnvPool:
        with contextlib.suppress(NoOpenGLError):  # once for all workers; an env that needs it says so itself
            choose_backend()
        workers = min(hardware.cores(), 16) if self.workers is None else self.workers
        return EnvPool(self.factory(), self.batch, workers, self.timeout, self.max_restarts)


@dataclass
class SO101Config(EnvConfig):
    """The options are those of `flowrl.envs.so101.env.SO101Env`."""

    task: str = "so101_pick"
    image_size: Any = None  # a side or [height, width]; unset: the checkpoint's
    cameras: list[str] = field(default_factory=lambda: ["front", "wrist"])
    units: str = "degrees"
    camera_poses: dict[str, Any] = field(default_factory=dict)
    randomize: dict[str, float] = field(
        default_factory=lambda: dict.fromkeys(("lighting", "colors", "mass", "friction"), 0.0)
    )
    meshes: str | None = None
    instruction: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("env.task", self.task, SO101_TASKS)
        size = self._size
        require(
            len(size) == 2 and all(isinstance(side, int) and 1 <= side <= 4096 for side in size),
            f"env.image_size={self.image_size} is impossible. Give a side or [height,width], from 1 to 4,096.",
        )
        needed, limit = 3 * self.batch * len(self.cameras) * math.prod(size), psutil.virtual_memory().total / 8
        require(
            needed <= limit,
            f"The images of {self.batch} envs take {needed / 1e9:.1f} GB; the limit here is {limit / 1e9:.1f} GB. "
            "Lower env.batch or env.image_size.",
        )

    @property
    def _size(self) -> list[int]:
        size = 64 if self.image_size is None else self.image_size
        return list(size) if isinstance(size, list | tuple) else [size, size]

    def _changes(self) -> dict[str, Any]:
        default = SO101Config()
        names = ("cameras", "units", "camera_poses", "randomize", "meshes", "instruction")
        changes = {name: getattr(self, name) for name in names if getattr(self, name) != getattr(default, name)}
        return changes | ({"meshes": str(Path(self.meshes).expanduser().resolve())} if self.meshes else {})

    def follow(self, image_sizes: list[tuple[int, int]]) -> None:
        if self.image_size is None:
            self.image_size = list(max(image_sizes))

    def factory(self) -> EnvFactory:
        name = f"flowrl/{SO101_TASKS[self.task]}-v0"
        return functools.partial(
            gymnasium.make, name, disable_env_checker=True, image_size=self._size, **self._changes()
        )

    def lerobot_options(self) -> dict[str, Any]:
        height, width = self._size
        size = {} if self._size == [64, 64] else {"observation_height": height, "observation_width": width}
        return {"type": self.task} | _PLUGIN | size | self._changes()


@dataclass
class GymConfig(EnvConfig):
    """The options are those of `flowrl.envs.mapped.MappedEnv`."""

    batch: int = 16
    id: str = MISSING
    kwargs: dict[str, Any] = field(default_factory=dict)
    cameras: dict[str, str] = field(default_factory=dict)
    state: list[str] = field(default_factory=lambda: ["agent_pos"])
    success: str = "is_success"
    instruction: str | None = None
    max_steps: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_within("env", self, max_steps=(1, 1_000_000))

    def _mapping(self) -> dict[str, Any]:
        names = ("kwargs", "cameras", "state", "success", "max_steps")
        return {"gym_id": self.id} | {name: getattr(self, name) for name in names}

    def factory(self) -> EnvFactory:
        return functools.partial(
            gymnasium.make,
            "flowrl/Mapped-v0",
            disable_env_checker=True,
            instruction=self.instruction,
            **self._mapping(),
        )

    def lerobot_options(self) -> dict[str, Any]:
        return {"type": "flowrl_gym"} | _PLUGIN | {"mapping": self._mapping(), "instruction": self.instruction}


@dataclass
class LeRobotConfig(EnvConfig):
    """The options are those of `flowrl.envs.suite.LeRobotSuite`."""

    batch: int = 16
    type: str = MISSING
    options: dict[str, Any] = field(default_factory=dict)
    package: str | None = None
    max_steps: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_within("env", self, max_steps=(1, 1_000_000))

    def factory(self) -> EnvFactory:
        return functools.partial(LeRobotSuite, self.type, self.options, self.package, self.max_steps)

    def lerobot_options(self) -> dict[str, Any]:
        plugin = _PLUGIN if self.type in (*SO101_TASKS, "flowrl_gym") else {"discover_packages_path": self.package}
        return {"type": self.type} | plugin | self.options
