"""The `env` settings: which env to make, and how many to run."""

import math
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import psutil
from omegaconf import MISSING

from flowrl.base.errors import require, require_choice, require_within
from flowrl.envs import TASKS, file_of_task, is_task_file, name_of_task
from flowrl.envs.drawing import LOOKS


@dataclass
class EnvConfig:
    batch: int = 192  # envs per rank; the policy decides for half of them at a time
    workers: int | None = None  # processes per rank; unset: one per core, up to 16; 0: in the trainer's process
    timeout: float = 300  # seconds after which a silent worker counts as hung
    max_restarts: int = 5
    success_at_end: bool = False  # success has to hold at the last step; otherwise any step counts

    def __post_init__(self) -> None:
        require_within("env", self, batch=(1, 4096), workers=(0, 256), timeout=(0.01, 1e6), max_restarts=(0, 1_000_000))


@dataclass
class SO101Config(EnvConfig):
    """The options are those of `flowrl.envs.so101.env.SO101Env`."""

    task: str = "so101_pick"  # an included one, or the path of a YAML file
    image_size: Any = None  # a side or [height, width]; unset: the checkpoint's
    cameras: list[str] = field(default_factory=lambda: ["front", "wrist"])
    units: str = "degrees"
    camera_poses: dict[str, Any] = field(default_factory=dict)
    randomize: dict[str, float] = field(
        default_factory=lambda: dict.fromkeys(("lighting", "colors", "mass", "friction"), 0.0)
    )
    meshes: str | None = None
    instruction: str | None = None
    desk: dict[str, Any] = field(default_factory=dict)  # photographs, the first pose, servos, zeros and delay
    limits: dict[str, float] = field(default_factory=dict)  # on joint_speed and table_force
    replays: str | None = None  # recordings that replay in this env, as flowrl.match writes them
    tasks: list[str] = field(default_factory=list)  # in place of `task`, several for one policy

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            not self.task.startswith("["), "env.task is one task. List several as env.tasks=[first.yaml,second.yaml]."
        )
        for task in self.all_tasks:
            if not is_task_file(task):
                require_choice("env.tasks" if self.tasks else "env.task", task, [*TASKS, "a .yaml file"])
        if self.tasks:
            self._check_the_suite()
        size = self.height_and_width
        needed = 3 * self.batch * len(self.cameras) * math.prod(size)
        limit = psutil.virtual_memory().total / 8
        require(
            needed <= limit,
            f"The images of {self.batch} envs take {needed / 1e9:.1f} GB; the limit here is {limit / 1e9:.1f} GB. "
            "Lower env.batch or env.image_size.",
        )

    def _check_the_suite(self) -> None:
        names = list(map(name_of_task, self.tasks))
        require(len(names) > 1, "env.tasks needs two tasks or more. Give a single one as env.task.")
        require(self.task == SO101Config.task, f"env.tasks replaces the task {self.task}. List that in env.tasks too.")
        require(len(set(names)) == len(names), f"env.tasks has the names {names}. Give each file a name of its own.")
        for task in self.tasks:
            require(
                is_task_file(task) or file_of_task(task).exists(),
                f"env.tasks takes included tasks and task files, but {task} comes from register_task. "
                "List its file instead, or train on it alone.",
            )
        require(not self.replays, "A twin's replays are of one task. Set env.replays=null, or remove env.tasks.")
        require(not self.instruction, "With one env.instruction, the policy could not tell env.tasks apart. Remove it.")

    @property
    def all_tasks(self) -> list[str]:
        return self.tasks or [self.task]

    @property
    def height_and_width(self) -> list[int]:
        return _height_and_width(self.image_size)


@dataclass
class ForeignConfig(EnvConfig):
    """The options are those of `flowrl.envs.foreign.ForeignEnv`."""

    batch: int = 16
    _: KW_ONLY
    privileged: list[str] | None = None  # keys of the simulator's state; unset: the env's hook, or MuJoCo's own
    look: str = "stock"  # or lean, which renders MuJoCo far faster, and which the policy has to be trained on
    image_size: Any = None  # a side or [height, width]; unset: the simulator's own or, if lean, the checkpoint's

    def __post_init__(self) -> None:
        super().__post_init__()
        require_within("env", self, max_steps=(1, 1_000_000))
        require_choice("env.look", self.look, LOOKS)
        _height_and_width(self.image_size)


@dataclass
class GymConfig(ForeignConfig):
    """The options are those of `flowrl.envs.mapped.MappedEnv`."""

    id: str = MISSING
    kwargs: dict[str, Any] = field(default_factory=dict)
    cameras: dict[str, str] = field(default_factory=dict)
    state: list[str] = field(default_factory=lambda: ["agent_pos"])
    success: str = "is_success"
    instruction: str | None = None
    max_steps: int | None = None


@dataclass
class LeRobotConfig(ForeignConfig):
    """The options are those of `flowrl.envs.suite.LeRobotSuite`."""

    type: str = MISSING
    options: dict[str, Any] = field(default_factory=dict)
    package: str | None = None
    max_steps: int | None = None


def _height_and_width(image_size: Any) -> list[int]:
    size = 64 if image_size is None else image_size
    sides = list(size) if isinstance(size, list | tuple) else [size, size]
    require(
        len(sides) == 2 and all(isinstance(side, int) and 1 <= side <= 4096 for side in sides),
        f"env.image_size={image_size} is impossible. Give a side or [height,width], from 1 to 4,096.",
    )
    return sides
