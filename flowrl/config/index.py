"""What `base/quick.py` knows of a command. After changing a setting, run `python -m flowrl.config.index`."""

import dataclasses
import json
import pkgutil
import typing
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import Any

from flowrl.base.quick import INDEX
from flowrl.config import cli, compose
from flowrl.config.choices import CHOICES

_SCHEMAS = {
    "check": "CheckConfig",
    "classifier": "ClassifierConfig",
    "compare": "CompareConfig",
    "demos": "DemosConfig",
    "diff": "DiffConfig",
    "eval": "EvaluationConfig",
    "export": "ExportConfig",
    "match": "MatchConfig",
    "quantize": "QuantizeConfig",
    "robustness": "RobustnessConfig",
    "score": "ScoreConfig",
    "starter": "StarterConfig",
    "train": "TrainingConfig",
}
_GROUPS = ("desk", "preset", "randomize", "recipe", "saved")


def index() -> dict[str, Any]:
    entries = {}
    for command, name in _SCHEMAS.items():
        module: Any = pkgutil.resolve_name(f"flowrl.{command}{'.__main__' if command == 'starter' else ''}")
        schema = getattr(module, name)
        compose.register(command, schema)
        page = cli.help_page(command, module.__doc__, compose.compose(command, []))
        entries[command] = {"help": page.splitlines(), "settings": sorted({*_settings(schema), *_GROUPS})}
    return entries


def _settings(schema: type, prefix: str = "") -> Iterator[str]:
    """Those of every choice of a group."""
    hints = typing.get_type_hints(schema)
    for field in dataclasses.fields(schema):
        kind = hints[field.name]
        if not prefix and field.name in CHOICES:
            for choice in CHOICES[field.name].values():
                yield from _settings(choice.settings, f"{field.name}.")
        elif isinstance(kind, type) and dataclasses.is_dataclass(kind):
            yield from _settings(kind, f"{prefix}{field.name}.")
        else:
            is_open = kind is Any or typing.get_origin(kind) in (dict, list)
            yield f"{prefix}{field.name}{'.*' if is_open else ''}"


if __name__ == "__main__":
    Path(str(resources.files("flowrl.conf")), INDEX).write_text(json.dumps(index(), indent=1) + "\n")
