"""A setting is one field of a dataclass: its type, its range, its default and, in the docstring below it, its meaning.

Modules of settings import neither torch nor MuJoCo, so that `--help` and a refusal come at once.
"""

import ast
import dataclasses
import enum
import functools
import inspect
import itertools
import textwrap
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from annotated_types import Interval
from pydantic import TypeAdapter, ValidationError

from flowrl.base.errors import FlowRLError, no_such_setting, require_choice


class Mark(enum.Flag):
    FREE = enum.auto()
    """It says only where or how fast a run runs, so it may change when that resumes."""
    PATH = enum.auto()
    """It may name a file or a folder. A run saves it as an absolute path, and compares its content instead."""


@dataclass(frozen=True)
class OneOf:
    """Stands in for `Literal`, which OmegaConf does not take."""

    options: tuple[str, ...]


@dataclass(frozen=True)
class KeysOf:
    """A dict that holds any of the settings of another class. A run saves only those that were given."""

    kind: type


def within(low: float, high: float) -> Interval:
    return Interval(ge=low, le=high)


Count = Annotated[int, within(1, 1_000_000)]
Episodes = Annotated[int, within(1, 100_000)]
Seed = Annotated[int, within(0, 2**32)]
Share = Annotated[float, within(0, 1)]
Weight = Annotated[float, within(0, 1000)]


@dataclass(frozen=True)
class Setting:
    name: str
    annotation: Any

    @property
    def kind(self) -> Any:
        return getattr(self.annotation, "__origin__", None) if self._notes else self.annotation

    @property
    def _notes(self) -> tuple[object, ...]:
        return getattr(self.annotation, "__metadata__", ())

    def note[T](self, kind: type[T]) -> T | None:
        return next((note for note in self._notes if isinstance(note, kind)), None)

    @property
    def allowed(self) -> str:
        if choice := self.note(OneOf):
            return ", ".join(choice.options)
        if limits := self.note(Interval):
            return f"{limits.ge:,} to " + (f"{limits.le:,}" if limits.lt is None else f"less than {limits.lt}")
        return ""


@functools.cache
def settings_of(kind: type) -> dict[str, Setting]:
    annotations = typing.get_type_hints(kind, include_extras=True)
    return {field.name: Setting(field.name, annotations[field.name]) for field in dataclasses.fields(kind)}


def marked(settings: object, mark: Mark) -> set[str]:
    kind: type = type(settings)
    return {name for name, setting in settings_of(kind).items() if (setting.note(Mark) or Mark(0)) & mark}


def checked[T](kind: Callable[..., T], values: Mapping[str, Any], prefix: str = "") -> T:
    """Settings from `values`, or a refusal that names the key, behind its `prefix`."""
    known = settings_of(kind)
    for name in values:
        if name not in known:
            raise no_such_setting(f"{prefix}{name}", [prefix + each for each in known])
    return kind(**{name: _checked_value(kind, known[name], value, prefix + name) for name, value in values.items()})


def _checked_value(kind: Any, setting: Setting, value: Any, key: str) -> Any:
    if dataclasses.is_dataclass(value):
        return value
    try:
        value = _validator(setting).validate_python(value)
    except ValidationError as error:
        explained = f"{error.errors()[0]['msg']}. {meanings(kind).get(setting.name, '')}"
        remedy = f"Choose a value from {setting.allowed}." if setting.note(Interval) else explained
        raise FlowRLError(f"{key}={value} is impossible. {remedy}") from None
    if (choice := setting.note(OneOf)) and value is not None:
        for each in value if isinstance(value, list) else [value]:
            require_choice(key, each, choice.options)
    if inner := setting.note(KeysOf):
        checked(inner.kind, value, f"{key}.")
    return value


@functools.cache
def _validator(setting: Setting) -> TypeAdapter:
    return TypeAdapter(setting.annotation)


@functools.cache
def meanings(kind: type) -> dict[str, str]:
    """The docstring below each field of this class and its bases."""
    found = {key: text for base in kind.__bases__ if base is not object for key, text in meanings(base).items()}
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(kind))).body
    for statement in itertools.pairwise(getattr(definition, "body", ())):
        match statement:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                found[name] = " ".join(text.split())
    return found
