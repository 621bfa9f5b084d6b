"""The one exception that commands print without a traceback, and checks that raise it."""

import difflib
import importlib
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


def no_such_setting(key: str, settings: Sequence[str]) -> FlowRLError:
    nearest = difflib.get_close_matches(key, settings, n=1, cutoff=0)
    return FlowRLError(f"There is no setting {key}. The nearest is {''.join(nearest)}; --help lists them all.")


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
