"""A lens, for both rendering and fitting. Offsets are in pixels, from where its axis meets an image of that `size`."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import cv2
import mujoco
import numpy as np

MOST_DISTORTION = 0.5
MOST_SHIFT = 0.05
Size = tuple[int, int]  # height and width


class Lens(NamedTuple):
    distortion: float = 0.0  # the share by which it pulls the corners in, in Fitzgibbon's division model
    shift: tuple[float, float] = (0.0, 0.0)  # of its axis, right and down from the middle, as shares of the image

    def centre(self, size: Size) -> np.ndarray:
        """The principal point, as (column, row)."""
        return np.multiply(size[::-1], np.add(self.shift, 0.5)) - 0.5

    def straightened(self, offsets: np.ndarray, size: Size) -> np.ndarray:
        """Where a pinhole camera would show what the lens shows at these offsets."""
        return offsets / (1 - self.distortion * _squared_radius(offsets, size))

    def bent(self, offsets: np.ndarray, size: Size) -> np.ndarray:
        """The reverse."""
        return offsets * 2 / (1 + np.sqrt(1 + 4 * self.distortion * _squared_radius(offsets, size)))

    def pinhole_size(self, size: Size) -> Size:
        """Of the image that holds all that the lens shows, at the scale of its middle."""
        farthest = 1 + 2 * max(map(abs, self.shift))
        growth = farthest / (1 - self.distortion * farthest**2) - 1
        height, width = (side + 2 * math.ceil(side * growth / 2) for side in size)
        return height, width


WIDEST = Lens(MOST_DISTORTION, (MOST_SHIFT, MOST_SHIFT))


def through_the_lens(
    render: Callable[..., tuple[np.ndarray, ...]], model: mujoco.MjModel, camera: str, size: Size, lens: Lens
) -> tuple[np.ndarray, ...]:
    """`render` takes a height and a width, and returns that camera's images. It is asked for a wider view."""
    if lens == Lens():
        return render(*size)
    fovy = model.camera(camera).fovy
    usual = fovy.item()
    wider = lens.pinhole_size(size)
    fovy[:] = 2 * math.degrees(math.atan(math.tan(math.radians(usual) / 2) * wider[0] / size[0]))
    images = render(*wider)
    fovy[:] = usual
    return tuple(cv2.remap(image, _sources(size, lens), np.empty(0), cv2.INTER_NEAREST) for image in images)


@functools.lru_cache(maxsize=16)
def _sources(size: Size, lens: Lens) -> np.ndarray:
    """For each pixel, its (column, row) in the pinhole image."""
    offsets = np.moveaxis(np.indices(size)[::-1], 0, -1) - lens.centre(size)
    return (Lens().centre(lens.pinhole_size(size)) + lens.straightened(offsets, size)).astype(np.float32)


def _squared_radius(offsets: np.ndarray, size: Size) -> np.ndarray:
    """It is 1 in a corner."""
    return (offsets[..., :1] ** 2 + offsets[..., 1:] ** 2) * (4 / (size[0] ** 2 + size[1] ** 2))
