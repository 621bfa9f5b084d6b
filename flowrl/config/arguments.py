"""From what a user types to Hydra's overrides.

Hydra's grammar rejects accents, and reads commas and brackets as syntax. Here, paths and instructions are plain text.
"""

import functools
import os
from collections.abc import Sequence
from importlib import resources

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from flowrl.base.errors import require
from flowrl.config.choices import CHOICES
from flowrl.config.reference import sections


def overrides_of(command: str, arguments: Sequence[str], folder: str | None, sweeps: bool = False) -> list[str]:
    """`folder` holds the user's own groups. With `sweeps`, a comma with no space after it lists several values."""
    overrides = [_override(command, argument, folder, sweeps) for argument in arguments]
    if folder is None:
        return overrides
    require(os.path.isdir(folder), f"{folder} is not a folder. Name the one that holds your env/ or preset/.")
    return [*overrides, f"hydra.searchpath=[{_quoted(f'user://{os.path.abspath(folder)}')}]"]


def _override(command: str, argument: str, folder: str | None, sweeps: bool) -> str:
    key, equals, value = argument.partition("=")
    name = key.lstrip("+")
    if not equals or name.startswith(("~", "hydra.", "hydra/")) or _is_group(name.partition("@")[0], folder):
        return argument
    is_text = name in _text_settings(command)
    try:
        lists_values = OverridesParser.create().parse_override(argument).is_sweep_override()
    except HydraException:
        needs_quotes = is_text or not value.startswith(("{", "["))
    else:
        is_quoted = value.startswith(("'", '"'))
        is_swept = lists_values and sweeps and (is_quoted or ", " not in value)
        needs_quotes = is_text and value not in ("", "null") and not is_swept and (lists_values or not is_quoted)
    return f"++{name}={_quoted(value) if needs_quotes else value}"  # whether it exists is checked afterwards


def _is_group(name: str, folder: str | None) -> bool:
    is_ours = name in CHOICES or resources.files("flowrl.conf").joinpath(name).is_dir()
    return is_ours or (folder is not None and os.path.isdir(os.path.join(folder, name)))


@functools.cache
def _text_settings(command: str) -> set[str]:
    return {row.key for rows in sections(command).values() for row in rows if row.setting.kind in (str, str | None)}


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()
