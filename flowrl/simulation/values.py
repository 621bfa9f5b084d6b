"""Reads what envs really return: arrays of one, tensors, float images. What could mean two things is refused."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from flowrl.base.errors import FlowRLError, require

SUCCESS_KEYS = ("is_success", "success")  # lerobot's, in its order


def as_array(value: Any) -> np.ndarray:
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)


def as_number(value: Any, name: str) -> float:
    if isinstance(value, float | int):
        return float(value)
    array = as_array(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise FlowRLError(f"The env's {name} is {value!r}. Make it one number or one boolean.")
    return float(array.item())


def as_flag(value: Any, name: str) -> bool:
    if value is None or isinstance(value, bool):
        return bool(value)
    number = as_number(value, name)
    if math.isnan(number):
        raise FloatingPointError(f"The env's {name} is NaN, which does not count as true.")
    require(
        number in (0, 1), f"The env's {name} is {number:g}. Make it true or false: lerobot takes all but 0 as true."
    )
    return bool(number)


def success_in(info: Mapping[str, Any]) -> bool | None:
    """None if this step's `info` does not say."""
    return next((as_flag(info[key], f"info[{key!r}]") for key in SUCCESS_KEYS if key in info), None)


def as_image(value: Any, name: str) -> np.ndarray:
    """(height, width, 3) uint8. It also takes a batch of one, channels first, an alpha channel, and floats in 0..1."""
    image = as_array(value)
    image = image[0] if image.ndim == 4 and len(image) == 1 else image
    if image.ndim == 3 and image.shape[0] in (3, 4) and image.shape[2] > 4:
        image = np.moveaxis(image, 0, -1)
    remedy = "Make the env give (height, width, 3) images, as uint8 or as floats from 0 to 1."
    require(image.ndim == 3 and image.shape[2] in (3, 4), f"The camera {name} has the shape {image.shape}. {remedy}")
    if image.dtype != np.uint8:
        if not np.isfinite(image).all():
            raise FloatingPointError(f"The camera {name} gave a NaN or infinite pixel.")
        factor = 255 if image.dtype.kind == "f" else 1
        low = image.min()
        high = image.max()
        require(
            low * factor > -0.5 and high * factor < 255.5,
            f"The camera {name} is {image.dtype} from {low:g} to {high:g}. {remedy}",
        )
        image = np.rint(image.astype(np.float32) * factor).astype(np.uint8)
    return image[..., :3]
