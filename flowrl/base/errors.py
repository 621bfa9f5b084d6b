"""The one exception that commands print without a traceback, and checks that raise it."""

import importlib
import math
from collections.abc import Collection, Sequence
from typing import Any

NO_SUCCESS_REMEDY = (
    "If the policy was trained on a real arm, fit a twin of its desk with `flowrl.match dataset=... task=...`, and "
    "train in that (docs/to-the-arm.md). In any simulator, algo=coach can also start from algo.demonstrations."
)


class FlowRLError(Exception):
    """Something the user can fix. The message names the cause and the remedy."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise FlowRLError(message)


def require_within(group: str, settings: object, **limits: tuple[float, float]) -> None:
    """Check numeric fields against inclusive limits. A field that is None is unset, and passes."""
    for name, (low, high) in limits.items():
        value = getattr(settings, name)
        key = f"{group}.{name}".lstrip(".")
        within = value is None or (math.isfinite(value) and low <= value <= high)
        require(within, f"{key}={value} is impossible. Choose a value from {low:,} to {high:,}.")


def require_choice(key: str, value: str, choices: Collection[str]) -> None:
    require(value in choices, f"{key}={value} is unknown. Choose one of: {', '.join(choices)}.")


def require_package(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise FlowRLError(
            f"This needs {module} ({error}). Install flowrl's `{extra}` extra: in a clone, `uv sync --extra {extra}`."
        ) from error


def first_few(items: Sequence[str], limit: int = 3) -> str:
    return ", ".join(items[:limit]) + (f" and {len(items) - limit:,} more" if len(items) > limit else "")
