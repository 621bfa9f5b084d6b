"""Barrel distortion, for both rendering and fitting: Fitzgibbon's division model, with one number.

A camera's `distortion` is the share by which its lens pulls the image's corners in. Offsets are in pixels, from the
middle of an image of that `size`.
"""

import functools
import math
from collections.abc import Callable

import cv2
import mujoco
import numpy as np

MOST_DISTORTION = 0.5
Size = tuple[int, int]  # height and width


def straightened(offsets: np.ndarray, size: Size, distortion: float) -> np.ndarray:
    """Where a pinhole camera would show what the lens shows at these offsets."""
    return offsets / (1 - distortion * _squared_radius(offsets, size))


def bent(offsets: np.ndarray, size: Size, distortion: float) -> np.ndarray:
    """The reverse."""
    return offsets * 2 / (1 + np.sqrt(1 + 4 * distortion * _squared_radius(offsets, size)))


def pinhole_size(size: Size, distortion: float) -> Size:
    """Of the image that holds all that the lens shows, at the scale of its middle."""
    height, width = (side + 2 * math.ceil(side * distortion / (1 - distortion) / 2) for side in size)
    return height, width


def through_the_lens(
    render: Callable[..., tuple[np.ndarray, ...]], model: mujoco.MjModel, camera: str, size: Size, distortion: float
) -> tuple[np.ndarray, ...]:
    """`render` takes a height and a width, and returns that camera's images. It is asked for a wider view."""
    if not distortion:
        return render(*size)
    fovy = model.camera(camera).fovy
    usual = fovy.item()
    wider = pinhole_size(size, distortion)
    fovy[:] = 2 * math.degrees(math.atan(math.tan(math.radians(usual) / 2) * wider[0] / size[0]))
    images = render(*wider)
    fovy[:] = usual
    return tuple(cv2.remap(image, _sources(size, distortion), np.empty(0), cv2.INTER_NEAREST) for image in images)


@functools.lru_cache(maxsize=16)
def _sources(size: Size, distortion: float) -> np.ndarray:
    """For each pixel, its (column, row) in the pinhole image."""
    offsets = np.moveaxis(np.indices(size)[::-1], 0, -1) - (np.array(size[::-1]) - 1) / 2
    middle = (np.array(pinhole_size(size, distortion)[::-1]) - 1) / 2
    return (middle + straightened(offsets, size, distortion)).astype(np.float32)


def _squared_radius(offsets: np.ndarray, size: Size) -> np.ndarray:
    """It is 1 in a corner."""
    return (offsets[..., :1] ** 2 + offsets[..., 1:] ** 2) * (4 / (size[0] ** 2 + size[1] ** 2))
