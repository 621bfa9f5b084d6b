"""What a task's YAML file may say. Lengths are metres in the table's frame: x ahead of the arm, y to its left."""

import pkgutil
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from PIL import ImageColor
from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from flowrl.base.errors import FlowRLError, require
from flowrl.base.yaml_files import read_as_text
from flowrl.envs.so101 import scene

_COLORS = scene.COLORS | {"green": (0.15, 0.6, 0.3, 1.0)}
_SIZES = {"box": (1, 3), "cylinder": (2,), "sphere": (1,), "container": (2, 3), "mark": (1,)}  # how many numbers
_SIZES |= {"drawer": (3,), "button": (2,)}
_SIZE_FORMS = (
    "a box takes a side or [x, y, z]; a cylinder or button [diameter, height]; a drawer [x, y, z]; a container either; "
    "a sphere or mark a diameter"
)
_FEWEST_STEPS = 16
_PREDICATES = ("lifted", "held", "released", "inside", "on_top_of", "near", "joint_above", "joint_below")
_SMALLEST_DRAWER = 0.02
_Shape = Literal["box", "cylinder", "sphere", "container", "mark", "drawer", "button"]


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _as_range(value: Any) -> Any:
    return value if isinstance(value, list) else [value, value]


def _ordered(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] > ends[1]:
        raise ValueError("give the lower end first")
    return ends


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    found = (info.context or {}).get("folder", Path()) / path.expanduser()
    if not found.is_file():
        raise ValueError(f"{found} is not a file")
    return found.resolve()


def _importable(name: str) -> str:
    try:
        pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"{error}; give module:function, on PYTHONPATH") from error
    return name


Length = Annotated[float, Field(gt=0, le=0.5)]
Place = Annotated[float, Field(ge=-1, le=1)]
Angle = Annotated[float, Field(ge=-6.3, le=6.3)]
Span = Annotated[tuple[Place, Place], BeforeValidator(_as_range), AfterValidator(_ordered)]
AngleSpan = Annotated[tuple[Angle, Angle], BeforeValidator(_as_range), AfterValidator(_ordered)]
Texts = Annotated[list[Annotated[str, Field(min_length=1)]], BeforeValidator(_as_list), Field(min_length=1)]
File = Annotated[Path, AfterValidator(_beside_the_file)]
Function = Annotated[str, AfterValidator(_importable)]


class _Part(pydantic.BaseModel, extra="forbid", allow_inf_nan=False):
    pass


class Start(_Part):
    """Each is a number, or the two ends of a range. `yaw` is in radians.

    For an object that starts inside or on top of another, they are from that one's middle and along its sides.
    """

    x: Span = (0, 0)
    y: Span = (0, 0)
    yaw: AngleSpan = (0, 0)
    joint: AngleSpan | None = None
    inside: str | None = None
    on_top_of: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.inside and self.on_top_of:
            raise ValueError("give only one of inside and on_top_of")
        if not self.support and (missing := {"x", "y"} - self.model_fields_set):
            raise ValueError(f"{min(missing)} is required, unless it starts inside or on_top_of another object")
        return self

    @property
    def support(self) -> str | None:
        return self.inside or self.on_top_of


class Thing(_Part):
    shape: Annotated[_Shape | None, BeforeValidator(_lower)] = None
    size: Annotated[list[Length], BeforeValidator(_as_list)] = []
    mesh: File | None = None  # STL, OBJ, PLY or GLB
    scale: Annotated[float, Field(gt=0)] = 1  # of a mesh: 0.001 for one in millimetres
    mjcf: File | None = None  # its first body is taken
    joint: str | None = None  # of the mjcf, for goals and starts on it
    color: str | tuple[float, float, float] = "gray"
    mass: Annotated[float, Field(gt=0, le=10)] = 0.015  # kg
    fixed: bool = False  # to the table, during an episode
    lying: bool = False  # on its side: what was its height then runs along its y axis
    start: Start | None = None  # `flowrl.match` finds it in recordings; an env needs it

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(map(bool, (self.shape, self.mesh, self.mjcf))) != 1:
            raise ValueError("give one of shape, mesh and mjcf")
        if len(self.size) not in _SIZES.get(self.shape or "", (0,)):
            raise ValueError(f"size is wrong: {_SIZE_FORMS}; a mesh or mjcf has its own")
        unread = {"scale"} if self.shape else {"scale", "color", "mass"} if self.mjcf else set()
        unread |= {"mass"} if self.has_joint else set()
        if given := unread & self.model_fields_set:
            raise ValueError(f"{min(given)} does nothing for this kind of object; remove it")
        if not all(0 <= channel <= 1 for channel in self.rgba):
            raise ValueError("color is a name, '#rrggbb' in quotes, or three numbers from 0 to 1")
        if self.joint and not self.mjcf:
            raise ValueError("joint names a joint of an mjcf; remove it")
        if self.start and self.start.joint and not self.has_joint:
            raise ValueError("start.joint is for a drawer, a button, or an mjcf with a joint; remove it")
        if self.shape == "drawer" and min(self.size) < _SMALLEST_DRAWER:
            raise ValueError(f"a drawer's sides are {_SMALLEST_DRAWER} m or more")
        if self.lying and self.shape in ("container", "mark", "drawer", "button"):
            raise ValueError(f"a {self.shape} cannot lie on its side; remove lying")
        self.fixed |= self.shape in ("mark", "drawer", "button")
        return self

    @property
    def has_joint(self) -> bool:
        return self.shape in ("drawer", "button") or bool(self.joint)

    @property
    def has_an_inside(self) -> bool:
        """As far as the file tells: a mesh may have one."""
        return self.shape in (None, "container", "drawer")

    @property
    def is_open_box(self) -> bool:
        return self.shape in ("container", "drawer") and len(self.size) == 3

    @property
    def rgba(self) -> tuple[float, ...]:
        if not isinstance(self.color, str):
            return (*self.color, 1.0)
        name = re.sub(r"[\s_-]", "", self.color.lower())
        return _COLORS.get(name) or (*(level / 255 for level in ImageColor.getrgb(name)[:3]), 1.0)


class Condition(_Part):
    """All that it names has to hold for `object`. Of several objects, each episode samples one."""

    object: Texts
    lifted: Length | None = None  # between the table and its underside
    held: bool = False  # by both jaws
    released: bool = False  # no jaw touches it
    inside: str | None = None
    on_top_of: str | None = None
    near: str | None = None
    within: Length = 0.02  # for `near`: between their middles, seen from above
    joint_above: Angle | None = None  # metres or radians
    joint_below: Angle | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.moves_it or self.is_on_a_joint or self.held or self.released):
            raise ValueError(f"give at least one of {', '.join(_PREDICATES)}")
        if (self.held and self.released) or sum(map(bool, (self.inside, self.on_top_of, self.near))) > 1:
            raise ValueError("give only one of held and released, and only one of inside, on_top_of and near")
        if "within" in self.model_fields_set and not self.near:
            raise ValueError("within goes with near; remove it")
        if self.is_on_a_joint and self.moves_it:
            raise ValueError("give the joint a condition of its own")
        if self.joint_above is not None and self.joint_below is not None and self.joint_above >= self.joint_below:
            raise ValueError("joint_above has to be less than joint_below")
        return self

    @property
    def is_on_a_joint(self) -> bool:
        return self.joint_above is not None or self.joint_below is not None

    @property
    def moves_it(self) -> bool:
        return bool(self.lifted or self.place)

    @property
    def place(self) -> str | None:
        return self.inside or self.on_top_of or self.near


class Apart(_Part):
    """Between the middles of any two loose objects at the start. They never overlap in any case."""

    x: float = 0
    y: float = 0
    distance: float = 0


class Functions(_Part):
    """Each is the ``module:function`` that replaces a method of `Task`."""

    add_objects: Function | None = None  # runs after the file's own are added
    place_objects: Function | None = None
    goal_met: Function | None = None
    waypoints: Function | None = None


Stage = Annotated[list[Condition], BeforeValidator(_as_list), Field(min_length=1)]


class TaskFile(_Part):
    instruction: Texts = []  # each episode samples one; {object} and {color} stand for the object to move
    steps: Annotated[int, Field(ge=1, le=100_000)] = 176  # the time limit, at 30 a second
    objects: Annotated[dict[str, Thing], Field(min_length=1, max_length=32)]
    apart: Apart = Apart()
    goal: Stage
    then: Annotated[list[Stage], BeforeValidator(_as_list), Field(max_length=8)] = []  # later goals, in order
    expert: Annotated[Literal["carry", "push"], BeforeValidator(_lower)] = "carry"
    python: Functions = Functions()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.steps < _FEWEST_STEPS:
            raise ValueError(f"steps: {self.steps} is too few to reach anything and hold it; there are 30 in a second")
        if slashed := [name for name in self.objects if not name or "/" in name]:
            raise ValueError(f"objects has the name {slashed[0]!r}; give each a name, without a slash")
        stages = {"goal": self.goal} | {f"then.{number}": stage for number, stage in enumerate(self.then)}
        for key, stage in stages.items():
            for number, condition in enumerate(stage):
                self._check_condition(f"{key}.{number}", condition)
        for name, thing in self.objects.items():
            if thing.start and thing.start.support:
                self._check_support(name, thing.start)
        if self.then and self.python.goal_met:
            raise ValueError("python.goal_met replaces the whole goal; remove it, or `then`")
        for field in re.findall(r"{(\w*)}", " ".join(self.instruction)):
            if field not in ("object", "color"):
                raise ValueError(f"instruction has {{{field}}}; only {{object}} and {{color}} are filled in")
            if field == "color" and not all(
                str(self.objects[name].color).replace(" ", "").isalpha() for name in self.goal[0].object
            ):
                raise ValueError("instruction has {color}, so give the object's color as a word")
        return self

    def _check_condition(self, key: str, condition: Condition) -> None:
        for name in filter(None, (*condition.object, condition.place)):
            if name not in self.objects:
                raise ValueError(f"{key} names {name!r}, but the objects are {', '.join(self.objects)}")
        if condition.is_on_a_joint:
            if not all(self.objects[name].has_joint for name in condition.object):
                raise ValueError(f"{key}.object has to be a drawer, a button, or an mjcf with `joint`")
        elif any(self.objects[name].fixed or name == condition.place for name in condition.object):
            raise ValueError(f"{key}.object has to be loose, and not its own goal")
        elif self.expert == "push" and not condition.near:
            raise ValueError(f"expert: push needs {key}.near")
        if condition.inside and not self.objects[condition.inside].has_an_inside:
            kind = self.objects[condition.inside].shape
            raise ValueError(f"{key}.inside names a {kind}, which has no inside; use near or on_top_of, or a container")
        if key != "goal.0" and len(condition.object) > 1:
            raise ValueError(f"{key}.object is a list, which only the first condition may have")

    def _check_support(self, name: str, start: Start) -> None:
        key = f"objects.{name}.start"
        earlier = list(self.objects)[: list(self.objects).index(name)]
        if start.support not in earlier:
            raise ValueError(f"{key} names {start.support!r}, which has to be an object that is listed before it")
        if start.inside and not self.objects[start.inside].has_an_inside:
            raise ValueError(f"{key}.inside names a {self.objects[start.inside].shape}, which has no inside")

    @property
    def stages(self) -> list[list[Condition]]:
        return [self.goal, *self.then]

    @property
    def jointed(self) -> list[str]:
        return [name for name, thing in self.objects.items() if thing.has_joint]


def read_task(file: str | Path) -> TaskFile:
    task = read_partial_task(file)
    missing = ["instruction"] * (not task.instruction)
    missing += [f"objects.{name}.start" for name, thing in task.objects.items() if not thing.start]
    require(
        not missing,
        f"Correct {file}: it lacks {', '.join(missing)}. Add them, or let flowrl.match find them in your recordings.",
    )
    return task


def read_partial_task(file: str | Path) -> TaskFile:
    """It may lack what recordings show: the instruction, and where the objects start."""
    path = Path(file).expanduser()
    require(path.is_file(), f"The task file {path} does not exist. Correct env.task.")
    content = read_as_text(path)
    require(isinstance(content, dict), f"{path} is not a YAML mapping. Give it `objects` and a `goal`.")
    try:
        return TaskFile.model_validate(content, context={"folder": path.parent})
    except pydantic.ValidationError as error:
        raise FlowRLError(f"Correct {path}: {'; '.join(map(_describe, error.errors()[:5]))}.") from error


def _describe(problem: Any) -> str:
    key = ".".join(str(part) for part in problem["loc"] if part != "str" and "[" not in str(part))
    if problem["type"] == "extra_forbidden":
        return f"{key}: there is no such key"
    in_metres = problem["type"] == "less_than_equal"
    message = problem["msg"].removeprefix("Value error, ") + in_metres * " (the units are metres, radians and kg)"
    return " ".join((f"{key}: {message}" if key else message).split())
