"""The ``--env.type`` choices that ``--env.discover_packages_path=flowrl.envs`` adds to lerobot's commands."""

from dataclasses import dataclass, field, make_dataclass
from typing import Any

from lerobot.envs import EnvConfig

from flowrl.envs import TASKS
from flowrl.envs.so101.settings import Desk
from flowrl.envs.so101.units import JOINTS


@dataclass
class _GymEnvConfig(EnvConfig):
    instruction: str | None = None

    @property
    def package_name(self) -> str:
        return "flowrl"

    def sim_settings(self) -> dict[str, Any]:
        # The instruction goes to the env itself rather than to lerobot, since it can change with each episode.
        kwargs = {"gym_id": self.gym_id, "gym_kwargs": self.gym_kwargs | {"instruction": self.instruction}}
        return {"type": "gym", "task": self.task, "fps": self.fps, "control_mode": "position", "kwargs": kwargs}


@dataclass
class SO101EnvConfig(_GymEnvConfig):
    task: str = "SO101Pick-v0"
    observation_height: int = 64
    observation_width: int = 64
    cameras: list[str] = field(default_factory=lambda: ["front", "wrist"])
    units: str = "degrees"
    camera_poses: dict[str, Any] = field(default_factory=dict)
    randomize: dict[str, float] = field(default_factory=dict)
    meshes: str | None = None
    desk: dict[str, Any] = field(default_factory=dict)
    limits: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.fps = self.desk.get("fps", Desk.fps)

    @property
    def gym_kwargs(self) -> dict[str, Any]:
        names = ("cameras", "units", "camera_poses", "randomize", "meshes", "desk", "limits")
        options = {name: getattr(self, name) for name in names}
        return options | {"image_size": (self.observation_height, self.observation_width)}

    def sim_settings(self) -> dict[str, Any]:
        names = tuple(f"{joint}.pos" for joint in JOINTS)
        return super().sim_settings() | {"state_names": names, "action_names": names, "robot_type": "so_follower"}


for _name, _gym_name in TASKS.items():
    globals()[_name] = make_dataclass(_name, [("task", str, field(default=_gym_name))], bases=(SO101EnvConfig,))
    EnvConfig.register_subclass(_name, globals()[_name])  # lerobot pickles it, so it needs a name in this module


@EnvConfig.register_subclass("so101_task")
@dataclass
class SO101TaskConfig(SO101EnvConfig):
    task: str = "SO101-v0"
    file: str = ""  # the task's YAML

    @property
    def gym_kwargs(self) -> dict[str, Any]:
        from flowrl.envs.so101.tasks.task_file import read_task

        return super().gym_kwargs | {"task": self.file, "max_episode_steps": read_task(self.file).steps}


@EnvConfig.register_subclass("so101_suite")
@dataclass
class SO101SuiteConfig(SO101EnvConfig):
    task: str = "SO101Suite-v0"
    tasks: list[str] = field(default_factory=list)  # included ones' names, or task files

    @property
    def gym_kwargs(self) -> dict[str, Any]:
        return super().gym_kwargs | {"tasks": self.tasks}


@EnvConfig.register_subclass("flowrl_gym")
@dataclass
class MappedEnvConfig(_GymEnvConfig):
    """`mapping` holds the arguments of `MappedEnv`."""

    task: str = "Mapped-v0"
    mapping: dict[str, Any] = field(default_factory=dict)

    @property
    def gym_kwargs(self) -> dict[str, Any]:
        return self.mapping


@EnvConfig.register_subclass("flowrl_lerobot")
@dataclass
class SuiteEnvConfig(MappedEnvConfig):
    """One of lerobot's own simulators, as flowrl renders it. `mapping` holds the arguments of `LeRobotSuite`."""

    task: str = "Suite-v0"


@EnvConfig.register_subclass("flowrl_libero")
@dataclass
class LiberoEnvConfig(MappedEnvConfig):
    """LIBERO, as flowrl renders it. `mapping` holds the arguments of `LiberoSuite`."""

    task: str = "Libero-v0"
