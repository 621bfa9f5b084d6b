"""A fixed camera may be knocked between episodes. Its frames are then warped to look as they do from its last stand."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import cv2
import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from flowrl.envs.so101.twin.camera import Camera
from flowrl.envs.so101.twin.tracking import STILL, follow, grey

_FEWEST_MATCHES = 12
_UNEXPLAINED = 0.6  # of a corner's shift, since a knock also has parallax
_SPREAD = 0.4  # of the height and of the width
_FOCAL = 0.8  # of the width. A small turn's homography hardly depends on it.


@dataclass(frozen=True)
class Stands:
    """A warp undoes most of a knock. The fit finds each stand's true pose, and projects through its warp."""

    of_episodes: np.ndarray  # how often the camera had been knocked before each
    size: tuple[int, int]  # of its frames
    turns: np.ndarray = field(default_factory=lambda: np.zeros((1, 3)))  # from each stand to the last, in OpenCV's axes

    @classmethod
    def of(cls, clips: Sequence[np.ndarray]) -> Self:
        """From each episode's frames."""
        stands = np.cumsum([0, *itertools.starmap(_was_knocked, itertools.pairwise(map(_usual, clips)))])
        *earlier, last = (
            _usual(np.concatenate(list(itertools.compress(clips, stands == stand)))) for stand in range(stands[-1] + 1)
        )
        matches = (follow(each, last) for each in earlier)
        turns = [_turn_between(start, end, last.shape) for start, end in matches]
        return cls(stands, last.shape, np.array([*turns, np.zeros(3)]))

    def first_guess(self) -> np.ndarray:
        """For `Camera.earlier`."""
        return np.pad(self.turns[:-1] * (1, -1, -1), ((0, 0), (3, 0)))

    def warped(self, image: np.ndarray, episode: int, interpolation: int = cv2.INTER_NEAREST) -> np.ndarray:
        turn = self.turns[self.of_episodes[episode]]
        if not turn.any():
            return image
        warp = _homography(turn, self.size)
        return cv2.warpPerspective(image, warp, self.size[::-1], flags=interpolation, borderMode=cv2.BORDER_REPLICATE)

    def project(self, camera: Camera, points: np.ndarray, episodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `Camera.project`, into the warped frames of each point's episode."""
        pixels = np.empty((len(points), 2))
        depth = np.empty(len(points))
        for stand, turn in enumerate(self.turns):
            own = self.of_episodes[episodes] == stand
            seen, depth[own] = camera.at(stand).project(points[own])
            pixels[own] = _turned(seen, turn, self.size)
        return pixels, depth

    def unproject(self, camera: Camera, pixels: np.ndarray, depth: np.ndarray, episodes: np.ndarray) -> np.ndarray:
        points = np.empty((len(pixels), 3))
        for stand, turn in enumerate(self.turns):
            own = self.of_episodes[episodes] == stand
            points[own] = camera.at(stand).unproject(_turned(pixels[own], -turn, self.size), depth[own])
        return points


def _usual(frames: np.ndarray) -> np.ndarray:
    return grey(np.median(frames, axis=0).astype(np.uint8))


def _was_knocked(first: np.ndarray, second: np.ndarray) -> bool:
    """Then one turn moves corners all over the picture, and few stay still.

    The others are on objects that were put elsewhere, and on a plain desk those may be most.
    """
    start, end = follow(first, second)
    shifts = np.linalg.norm(end - start, axis=1)
    is_still = shifts <= STILL
    turn = _turn_between(start, end, first.shape)
    errors = np.linalg.norm(_turned(start, turn, first.shape) - end, axis=1)
    explained = start[~is_still & (errors < _UNEXPLAINED * shifts)]
    if len(explained) < max(_FEWEST_MATCHES / 2, 2 * is_still.sum()):
        return False
    return bool((np.ptp(explained, axis=0)[::-1] / first.shape > _SPREAD).all())


def _homography(turn: np.ndarray, size: Sequence[int]) -> np.ndarray:
    height, width = size
    pinhole = np.array([[_FOCAL * width, 0, width / 2], [0, _FOCAL * width, height / 2], [0, 0, 1]])
    return pinhole @ Rotation.from_rotvec(turn).as_matrix() @ np.linalg.inv(pinhole)


def _turned(pixels: np.ndarray, turn: np.ndarray, size: Sequence[int]) -> np.ndarray:
    warp = _homography(turn, size)
    rays = pixels @ warp[:, :2].T + warp[:, 2]
    return rays[:, :2] / rays[:, 2:]


def _turn_between(start: np.ndarray, end: np.ndarray, size: Sequence[int]) -> np.ndarray:
    if len(start) < _FEWEST_MATCHES:
        return np.zeros(3)
    return least_squares(
        lambda turn: (_turned(start, turn, size) - end).ravel(), np.zeros(3), loss="soft_l1", f_scale=0.1
    ).x
