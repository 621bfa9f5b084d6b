"""Names for parts of an observation, such as ``robot/joints`` or ``observation[4:7]``."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from flowrl.base.errors import FlowRLError, require
from flowrl.simulation.values import as_array

WHOLE = "observation"
INFO = "info"
_SLICED = re.compile(r"(.*?)\s*\[\s*(?:(-?\d+)|(-?\d+)?\s*:\s*(-?\d+)?)\s*]")


def named_parts(observation: Any, info: Mapping[str, Any]) -> dict[str, Any]:
    """What keys are looked up in."""
    return {INFO: info} | (dict(observation) if isinstance(observation, Mapping) else {WHOLE: observation})


def find(parts: Mapping[str, Any], key: str, setting: str) -> Any:
    value: Any = parts
    for name in key.split("/"):
        if not isinstance(value, Mapping) or name not in value:
            found = sorted(value) if isinstance(value, Mapping) else "an array"
            raise FlowRLError(f"The observation has no {key!r}; it has {found}. Set {setting}.")
        value = value[name]
    return value


def joined(parts: Mapping[str, Any], keys: Sequence[str], setting: str) -> np.ndarray:
    """The numbers that these keys name, one after the other."""
    return np.concatenate([_numbers(parts, key, setting) for key in keys], dtype=np.float32)


def _numbers(parts: Mapping[str, Any], key: str, setting: str) -> np.ndarray:
    sliced = _SLICED.fullmatch(key)
    value = find(parts, sliced[1] if sliced else key, setting)
    if isinstance(value, Mapping):
        raise FlowRLError(f"{key!r} has the parts {sorted(value)}. Name those in {setting}, as {key}/PART.")
    numbers = as_array(value).ravel()
    if not sliced:
        return numbers
    index, start, stop = (None if text is None else int(text) for text in sliced.groups()[1:])
    if index is not None:
        start = index
        stop = index + 1 or None
    within = all(abs(end) <= len(numbers) for end in (start, stop) if end is not None)
    require(
        within and len(numbers[start:stop]),
        f"{key!r} is empty or out of range: {sliced[1]} has {len(numbers)} numbers. Correct {setting}.",
    )
    return numbers[start:stop]
