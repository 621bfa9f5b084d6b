"""The settings of the SO-101 envs."""

import math
from dataclasses import asdict, dataclass, field
from typing import Annotated, Any

from annotated_types import Interval, Len

from flowrl.base.errors import require, require_choice
from flowrl.base.settings import KeysOf, Mark, OneOf, Share, within
from flowrl.envs import TASKS, is_task_file, name_of_task
from flowrl.simulation.settings import EnvConfig, height_and_width
from flowrl.simulation.units import UNITS

WORKSPACE = [[-0.05, -0.13], [0.32, 0.22]]  # of the arm and the included tasks
FPS_RANGE = (10, 60)
_PHYSICS_RATE = 150  # steps in a second, at least
MAKERS_TORQUE = 3.35  # N m, in arm.xml
OUTLINE = "outline"  # as `meshes`
type PerJoint[T] = Annotated[list[T], Len(6, 6)]
type OneOrPerJoint[T] = T | PerJoint[T]
Corner = Annotated[list[Annotated[float, within(-2, 2)]], Len(2, 2)]
Factor = Annotated[float, within(0.01, 100)]
Spread = Annotated[float, Interval(ge=0, lt=1)]
Degrees = Annotated[float, within(0, 45)]


@dataclass(frozen=True)
class Desk:
    """What is the same in every episode."""

    fps: Annotated[int, within(*FPS_RANGE)] = 30
    """Steps in a second. A task's time limit and its scripted expert count steps."""
    table: str | None = None
    """A photograph of the square metre around the workspace, with its top towards the arm."""
    backdrop: str | None = None
    """One for a wall that faces the first fixed camera."""
    backgrounds: dict[str, str] = field(default_factory=dict)
    """For each fixed camera, a photograph of the empty desk. An episode with a pattern on the table goes without."""
    shadows: bool = False
    """Render them."""
    arm_color: Annotated[list[Share], Len(3, 3)] | None = None
    """Of the printed parts: red, green and blue from 0 to 1."""
    clutter: Annotated[int, within(0, 32)] = 0
    """How many things stand around."""
    workspace: Annotated[list[Corner], Len(2, 2)] = field(default_factory=WORKSPACE.copy)
    """The lowest and the highest [x, y] of the area that they keep out of."""
    table_height: Annotated[float, within(-0.2, 0.2)] = 0.0
    """Metres above the underside of the arm's base. All heights in a task are from the table."""
    first_pose: PerJoint[Annotated[float, within(-200, 200)]] | None = None
    """Six angles in degrees, as reported. The joint ranges widen to include it, and the wrist clears the table."""
    first_pose_spread: OneOrPerJoint[Annotated[float, within(0, 90)]] = 2.0
    """Degrees either way: one number, or six."""
    joint_offsets: PerJoint[Annotated[float, within(-180, 180)]] = field(default_factory=lambda: [0.0] * 6)
    """Six angles in degrees: true minus reported."""
    stiffness: OneOrPerJoint[Annotated[float, within(0.1, 10_000)]] | None = None
    """N m per radian: one number, or six. Unset, it is the maker's model, which hardly yields."""
    damping: OneOrPerJoint[Annotated[float, within(0, 100)]] = 0.6
    """N m s per radian: one number, or six. It is read only with stiffness."""
    torque: Annotated[float, within(0.1, MAKERS_TORQUE)] = 1.9
    """N m at which a servo stalls. The default is the 7.4 V one's. The jaw gets about half, as lerobot allows it."""
    max_relative_target: OneOrPerJoint[Annotated[float, within(0.1, 1000)]] | None = None
    """lerobot's cap on a command's distance from its joint, in degrees: one number, or six. Unset, it is what
    the joints need to reach limits.joint_speed, if that is set."""
    camera_lag: Annotated[int, within(0, 30)] = 0
    """Steps by which the images are older than the joint readings."""
    backlash: Annotated[float, within(0, 10)] = 0.0
    """The degrees by which a command has to reverse before the joint follows."""
    delay: Annotated[int, within(0, 30)] = 0
    """Steps before a command reaches the servos."""
    mass: Factor = 1.0
    """A factor on the objects' mass."""
    friction: Factor = 1.0
    """A factor on all friction."""

    @property
    def substeps(self) -> int:
        """Of the physics, in each step."""
        return math.ceil(_PHYSICS_RATE / self.fps)


@dataclass(frozen=True)
class Randomization:
    """How far each quantity strays between episodes, either way."""

    lighting: Spread = 0.0
    """A share of the light."""
    shadows: Share = 0.0
    """The chance that the lamp casts shadows, from anywhere above."""
    colors: Spread = 0.0
    """A share of each part's colour."""
    image_color: Spread = 0.0
    """A share of an image's brightness, contrast and saturation."""
    textures: Share = 0.0
    """The chance of a pattern on the table, and of one on the backdrop."""
    distractors: Annotated[int, within(0, 32)] = 0
    """Up to so many things around the workspace. They are only seen."""
    camera_position: Annotated[float, within(0, 0.2)] = 0.0
    """Metres on each axis, for each fixed camera."""
    wrist_camera_position: Annotated[float, within(0, 0.05)] = 0.0
    """The same for a camera on the gripper."""
    camera_angle: Degrees = 0.0
    """Degrees about each axis."""
    camera_fovy: Annotated[float, within(0, 30)] = 0.0
    """Degrees."""
    object_size: Spread = 0.0
    """A share. Meshes and fixed objects keep their size."""
    mass: Spread = 0.0
    """A share of each loose object's."""
    friction: Spread = 0.0
    """A share."""
    joint_offsets: Degrees = 0.0
    """Degrees."""
    joint_noise: Degrees = 0.0
    """The standard deviation of each reading, in degrees."""
    servo_gains: Spread = 0.0
    """A share of stiffness and damping."""
    delay: Annotated[int, within(0, 30)] = 0
    """Up to so many more steps."""


@dataclass(frozen=True)
class Limits:
    """An episode that exceeds either for three steps in a row ends as a failure."""

    joint_speed: Annotated[float | None, within(1, 10_000)] = 300.0
    """Degrees a second, for each joint but the jaw. The default is about an unloaded servo's. null turns it off."""
    table_force: Annotated[float | None, within(0, 10_000)] = 3.0
    """Newtons with which the arm presses on the table. null turns it off."""


NO_LIMITS: dict[str, float | None] = asdict(Limits(None, None))


@dataclass
class SO101Config(EnvConfig):
    plugin = "flowrl.envs.so101.plugin:SO101Plugin"
    task: str = "so101_pick"
    """An included task, or the path of a task file."""
    image_size: Any = None
    """A side or [height, width]. Unset, it is the checkpoint's."""
    cameras: list[str] = field(default_factory=lambda: ["front", "wrist"])
    """Which are observed. camera_poses may add any number of others."""
    units: Annotated[str, OneOf(UNITS)] = "degrees"
    """Of the joints. range is -100..100. The gripper is 0..100, except in radians."""
    camera_poses: dict[str, Any] = field(default_factory=dict)
    """For each camera: position, target, up and fovy, in metres and degrees, its mount, aspect and distortion."""
    randomize: Annotated[dict[str, float], KeysOf(Randomization)] = field(
        default_factory=lambda: dict.fromkeys(("lighting", "colors", "mass", "friction"), 0.0)
    )
    meshes: str | None = None
    """Render the arm in its true shape: `outline`, or the maker's so101_new_calib.xml. The physics stays the same."""
    instruction: str | None = None
    """In place of the task's own."""
    desk: Annotated[dict[str, Any], KeysOf(Desk)] = field(default_factory=dict)
    limits: Annotated[dict[str, float | None], KeysOf(Limits)] = field(default_factory=lambda: asdict(Limits()))
    replays: str | None = None
    """A twin's replayed recordings, which the expert then follows in place of its script."""
    recordings: Annotated[str | None, Mark.PATH] = None
    """The dataset that the twin was fitted to, if that has moved."""
    tasks: list[str] = field(default_factory=list)
    """In place of task, several for one policy."""

    def __post_init__(self) -> None:
        self.limits = NO_LIMITS | self.limits
        require(
            not self.task.startswith("["), "env.task is one task. List several as env.tasks=[first.yaml,second.yaml]."
        )
        for task in self.all_tasks:
            if not is_task_file(task):
                require_choice("env.tasks" if self.tasks else "env.task", task, [*TASKS, "a .yaml file"])
        if self.tasks:
            self._check_the_suite()
        if self.image_size is not None:
            height_and_width(self.image_size)

    def _check_the_suite(self) -> None:
        names = list(map(name_of_task, self.tasks))
        require(len(names) > 1, "env.tasks needs two tasks or more. Give a single one as env.task.")
        require(self.task == SO101Config.task, f"env.tasks replaces the task {self.task}. List that in env.tasks too.")
        require(len(set(names)) == len(names), f"env.tasks has the names {names}. Give each file a name of its own.")
        require(not self.replays, "A twin's replays are of one task. Set env.replays=null, or remove env.tasks.")
        require(not self.instruction, "With one env.instruction, the policy could not tell env.tasks apart. Remove it.")

    @property
    def all_tasks(self) -> list[str]:
        return self.tasks or [self.task]
