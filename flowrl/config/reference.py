"""The list of a command's settings, for its `--help` and for ``docs/settings.md``.

`python -m flowrl.config.reference` prints that page.
"""

import dataclasses
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from omegaconf import MISSING

from flowrl.base.settings import KeysOf, Setting, meanings, settings_of
from flowrl.config.choices import CHOICES
from flowrl.config.commands import COMMANDS


@dataclass(frozen=True)
class Row:
    key: str
    default: str
    meaning: str
    setting: Setting = dataclasses.field(compare=False)


def sections(command: str) -> dict[str, list[Row]]:
    """By title. A group has one for each kind of choice, after one for the settings that all of those share."""
    schema = COMMANDS[command]
    found = {f"flowrl.{command}": list(_rows(schema))}
    for name, setting in settings_of(schema).items():
        if name in CHOICES:
            found |= _group_sections(name)
        elif dataclasses.is_dataclass(setting.kind):
            found[name] = list(_rows(setting.kind, f"{name}."))
    return {title: rows for title, rows in found.items() if rows}


def _group_sections(group: str) -> dict[str, list[Row]]:
    options: dict[type, list[str]] = {}
    for option, choice in CHOICES[group].items():
        options.setdefault(choice.settings, []).append(option)
    rows = {kind: list(_rows(kind, f"{group}.")) for kind in options}
    found: dict[str, list[Row]] = {}
    for row in dict.fromkeys(row for each in rows.values() for row in each):
        owners = [option for kind in options if row in rows[kind] for option in options[kind]]
        found.setdefault(group if len(owners) == len(CHOICES[group]) else f"{group}={', '.join(owners)}", []).append(
            row
        )
    return found


def _rows(kind: Any, prefix: str = "") -> Iterator[Row]:
    for field in dataclasses.fields(kind):
        setting = settings_of(kind)[field.name]
        if inner := setting.note(KeysOf):
            yield from _rows(inner.kind, f"{prefix}{field.name}.")
        elif not dataclasses.is_dataclass(setting.kind) and (prefix or field.name not in CHOICES):
            default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
            shown = "???" if default == MISSING else default if isinstance(default, str) else json.dumps(default)
            yield Row(prefix + field.name, shown, meanings(kind).get(field.name, ""), setting)


def help_text(command: str) -> str:
    lines = []
    for title, rows in sections(command).items():
        lines.append(f"\n== {title} ==")
        for row in rows:
            allowed = f"  ({row.setting.allowed})" if row.setting.allowed else ""
            lines += [f"{row.key}={row.default}{allowed}", f"    {row.meaning}"]
    return "\n".join(lines)


def page() -> str:
    lines = ["# Settings", "", "Each command's `--help` lists the same. `???` has to be set, and `null` is unset."]
    for title, rows in {title: rows for name in COMMANDS for title, rows in sections(name).items()}.items():
        lines += ["", f"## {title}", "", "| Setting | Default | Allowed | Meaning |", "| --- | --- | --- | --- |"]
        for row in rows:
            meaning = re.sub(r"([|<])", r"\\\1", row.meaning)
            lines.append(f"| `{row.key}` | `{row.default or ' '}` | {row.setting.allowed} | {meaning} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(page())
