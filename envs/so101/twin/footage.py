"""A camera's frames at the scene's moments, with the drift of its exposure and any knock to it undone."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import cv2
import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from flowrl.envs.so101.twin.scene import Scene

_GAP = 0.1  # seconds between the two frames of a pair
_CORNERS = 120  # that are followed, in each pair
_ROUND_TRIP = 0.4  # pixels by which a point may miss its start, when it is followed back
_STILL = 0.5  # pixels
_CHANGED = 24  # of 255, in some channel
_FEWEST_MATCHES = 12


@dataclass(frozen=True)
class Footage:
    frames: np.ndarray  # (moments, height, width, 3)
    later: np.ndarray  # the same, `gap` steps on
    gap: int
    episodes: np.ndarray  # of each moment

    @classmethod
    def read(cls, scene: Scene, key: str) -> Self:
        gap = max(1, round(_GAP * scene.motions[0].fps))
        pairs = []
        for episode, motion in enumerate(scene.motions):
            steps = np.add.outer([each.step for each in scene.moments if each.episode == episode], [0, gap])
            images = motion.log.videos[key](steps.clip(max=len(motion.angles) - 1).ravel().tolist())
            pairs.append(images.reshape(-1, 2, *images.shape[1:]))
        frames, later = np.concatenate(pairs).swapaxes(0, 1)
        return cls(frames, later, gap, scene.episodes)

    def evenly_exposed(self) -> Self:
        """Each episode shows mostly the desk, so its median colour should be the same."""
        medians = np.array([np.median(clip[:, ::4, ::4], axis=(0, 1, 2)) + 1 for clip in self._by_episode()])
        gains = np.median(medians, axis=0) / medians
        return self._changed(lambda frame, episode: cv2.transform(frame, np.diag(gains[episode])))

    def steadied(self) -> Self:
        """As a fixed camera would have seen it from where it stands in the last episode."""
        clips = self._by_episode()
        shifts = [
            np.linalg.norm(np.subtract(*_follow(*map(_usual, pair))), axis=1) for pair in itertools.pairwise(clips)
        ]
        is_knocked = [len(each) >= _FEWEST_MATCHES and np.median(each) > _STILL for each in shifts]
        stretch = np.cumsum([0, *is_knocked])  # of each episode, between knocks
        pictures = [_usual(self.frames[stretch[self.episodes] == each]) for each in range(stretch[-1] + 1)]
        turns = [_turn_between(picture, pictures[-1]) for picture in pictures]
        size = pictures[0].shape[::-1]
        border = cv2.BORDER_REPLICATE
        return self._changed(
            lambda frame, episode: cv2.warpPerspective(frame, turns[stretch[episode]], size, borderMode=border)
        )

    def _by_episode(self) -> list[np.ndarray]:
        return np.split(self.frames, np.flatnonzero(np.diff(self.episodes)) + 1)

    def _changed(self, change: Callable[[np.ndarray, int], np.ndarray]) -> Self:
        frames, later = (np.stack(list(map(change, clip, self.episodes))) for clip in (self.frames, self.later))
        return replace(self, frames=frames, later=later)

    def tracks(self) -> tuple[np.ndarray, ...]:
        """For corners in the frames: their moments, their pixels, and their pixels in the later frames."""
        followed = [_follow(_grey(frame), _grey(later)) for frame, later in zip(self.frames, self.later, strict=True)]
        moments = np.repeat(np.arange(len(followed)), [each.shape[1] for each in followed])
        return moments, *np.concatenate(followed, axis=1)

    def flow(self, moments: np.ndarray) -> np.ndarray:
        """(moments, height, width, 2): how far each pixel moves. It is 0 where nothing changes."""
        estimator: Any = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
        pairs = zip(self.frames[moments], self.later[moments], strict=True)
        return np.stack([estimator.calc(_grey(a), _grey(b), None) * _differs(a, b)[..., None] for a, b in pairs])

    def busy_share(self) -> float:
        """Of the picture's corners, how many move, in a pair with a little more movement than usual."""
        moments, start, end = self.tracks()
        moves = np.linalg.norm(end - start, axis=1) > _STILL
        return float(np.percentile(np.bincount(moments, moves, 1) / np.bincount(moments, minlength=1).clip(1), 60))


def _differs(frame: np.ndarray, later: np.ndarray) -> np.ndarray:
    return cv2.dilate((cv2.absdiff(frame, later).max(-1) > _CHANGED).astype(np.uint8), np.ones((5, 5), np.uint8))


def _usual(frames: np.ndarray) -> np.ndarray:
    return _grey(np.median(frames, axis=0).astype(np.uint8))


def _turn_between(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The homography of a small turn of the camera. That hardly depends on the focal length, which is guessed."""
    start, end = _follow(first, second)
    height, width = first.shape
    pinhole = np.array([[0.8 * width, 0, width / 2], [0, 0.8 * width, height / 2], [0, 0, 1]])

    def homography(turn: np.ndarray) -> np.ndarray:
        return pinhole @ Rotation.from_rotvec(turn).as_matrix() @ np.linalg.inv(pinhole)

    def residuals(turn: np.ndarray) -> np.ndarray:
        return (cv2.perspectiveTransform(start[None], homography(turn))[0] - end).ravel()

    if len(start) < _FEWEST_MATCHES:
        return np.eye(3)
    return homography(least_squares(residuals, np.zeros(3), loss="soft_l1", f_scale=0.1).x)


def _grey(frame: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)


def _follow(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(2, points, 2): corners of the first picture, and where they are in the second."""
    start = cv2.goodFeaturesToTrack(first, _CORNERS, qualityLevel=0.002, minDistance=12)
    if start is None:
        return np.empty((2, 0, 2))
    end, _, _ = cv2.calcOpticalFlowPyrLK(first, second, start, start.copy(), winSize=(17, 17))
    back, found, _ = cv2.calcOpticalFlowPyrLK(second, first, end, end.copy(), winSize=(17, 17))
    is_sure = (np.linalg.norm(back - start, axis=-1) < _ROUND_TRIP) & (found > 0)
    return np.stack([start[is_sure], end[is_sure]]).astype(float)
