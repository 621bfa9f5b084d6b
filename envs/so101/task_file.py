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
_SIZE_FORMS = (
    "a box takes a side or [x, y, z]; a cylinder [diameter, height]; a container [diameter, height] or [x, y, z]; "
    "a sphere or mark a diameter"
)
_FEWEST_STEPS = 16
_PREDICATES = ("lifted", "held", "released", "inside", "on_top_of", "near")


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
Texts = Annotated[list[Annotated[str, Field(min_length=1)]], BeforeValidator(_as_list), Field(min_length=1)]
File = Annotated[Path, AfterValidator(_beside_the_file)]
Function = Annotated[str, AfterValidator(_importable)]


class _Part(pydantic.BaseModel, extra="forbid", allow_inf_nan=False):
    pass


class Start(_Part):
    """Each is a number, or the two ends of a range. `yaw` is in radians."""

    x: Span
    y: Span
    yaw: Annotated[tuple[Angle, Angle], BeforeValidator(_as_range), AfterValidator(_ordered)] = (0, 0)


class Thing(_Part):
    shape: Annotated[Literal["box", "cylinder", "sphere", "container", "mark"] | None, BeforeValidator(_lower)] = None
    size: Annotated[list[Length], BeforeValidator(_as_list)] = []
    mesh: File | None = None  # STL, OBJ, PLY or GLB
    scale: Annotated[float, Field(gt=0)] = 1  # of a mesh: 0.001 for one in millimetres
    mjcf: File | None = None  # its first body is taken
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
        if given := unread & self.model_fields_set:
            raise ValueError(f"{min(given)} does nothing for this kind of object; remove it")
        if not all(0 <= channel <= 1 for channel in self.rgba):
            raise ValueError("color is a name, '#rrggbb' in quotes, or three numbers from 0 to 1")
        if self.lying and self.shape in ("container", "mark"):
            raise ValueError(f"a {self.shape} cannot lie on its side; remove lying")
        self.fixed |= self.shape == "mark"
        return self

    @property
    def is_open_box(self) -> bool:
        return self.shape == "container" and len(self.size) == 3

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

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not any(getattr(self, name) for name in _PREDICATES):
            raise ValueError(f"give at least one of {', '.join(_PREDICATES)}")
        if (self.held and self.released) or sum(map(bool, (self.inside, self.on_top_of, self.near))) > 1:
            raise ValueError("give only one of held and released, and only one of inside, on_top_of and near")
        if "within" in self.model_fields_set and not self.near:
            raise ValueError("within goes with near; remove it")
        return self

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


class TaskFile(_Part):
    instruction: Texts = []  # each episode samples one; {object} and {color} stand for the object to move
    steps: Annotated[int, Field(ge=1, le=100_000)] = 176  # the time limit, at 30 a second
    objects: Annotated[dict[str, Thing], Field(min_length=1, max_length=32)]
    apart: Apart = Apart()
    goal: Annotated[list[Condition], BeforeValidator(_as_list), Field(min_length=1)]
    expert: Annotated[Literal["carry", "push"], BeforeValidator(_lower)] = "carry"
    python: Functions = Functions()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.steps < _FEWEST_STEPS:
            raise ValueError(f"steps: {self.steps} is too few to reach anything and hold it; there are 30 in a second")
        if slashed := [name for name in self.objects if not name or "/" in name]:
            raise ValueError(f"objects has the name {slashed[0]!r}; give each a name, without a slash")
        for number, condition in enumerate(self.goal):
            key = f"goal.{number}"
            for name in filter(None, (*condition.object, condition.place)):
                if name not in self.objects:
                    raise ValueError(f"{key} names {name!r}, but the objects are {', '.join(self.objects)}")
            if any(self.objects[name].fixed or name == condition.place for name in condition.object):
                raise ValueError(f"{key}.object has to be loose, and not its own goal")
            kind = self.objects[condition.inside].shape if condition.inside else None
            if kind not in (None, "container"):
                raise ValueError(
                    f"{key}.inside names a {kind}, which has no inside; use near or on_top_of, or a container"
                )
            if number and len(condition.object) > 1:
                raise ValueError(f"{key}.object is a list, which only the first condition may have")
            if self.expert == "push" and not condition.near:
                raise ValueError(f"expert: push needs {key}.near")
        for field in re.findall(r"{(\w*)}", " ".join(self.instruction)):
            if field not in ("object", "color"):
                raise ValueError(f"instruction has {{{field}}}; only {{object}} and {{color}} are filled in")
            if field == "color" and not all(
                str(self.objects[name].color).replace(" ", "").isalpha() for name in self.goal[0].object
            ):
                raise ValueError("instruction has {color}, so give the object's color as a word")
        return self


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
