"""A camera's frames at the scene's moments, with the drift of its exposure and any knock to it undone."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import cv2
import numpy as np

from flowrl.envs.so101.twin.scene import Scene
from flowrl.envs.so101.twin.stands import Stands
from flowrl.envs.so101.twin.tracking import STILL, follow, grey

_GAP = 0.1  # seconds between the two frames of a pair
_CHANGED = 24  # of 255, in some channel


@dataclass(frozen=True)
class Footage:
    frames: np.ndarray  # (moments, height, width, 3)
    later: np.ndarray  # the same, `gap` steps on
    gap: int
    episodes: np.ndarray  # of each moment
    stands: Stands

    @classmethod
    def read(cls, scene: Scene, key: str) -> Self:
        gap = max(1, round(_GAP * scene.motions[0].fps))
        pairs = []
        for episode, motion in enumerate(scene.motions):
            steps = np.add.outer([each.step for each in scene.moments if each.episode == episode], [0, gap])
            images = motion.log.videos[key](steps.clip(max=len(motion.angles) - 1).ravel().tolist())
            pairs.append(images.reshape(-1, 2, *images.shape[1:]))
        frames, later = np.concatenate(pairs).swapaxes(0, 1)
        return cls(frames, later, gap, scene.episodes, Stands(np.zeros(len(scene.motions), int), frames.shape[1:3]))

    def evenly_exposed(self) -> Self:
        """Each episode shows mostly the desk, so its median colour should be the same."""
        medians = np.array([np.median(clip[:, ::4, ::4], axis=(0, 1, 2)) + 1 for clip in self._by_episode()])
        gains = np.median(medians, axis=0) / medians
        return self._changed(lambda frame, episode: cv2.transform(frame, np.diag(gains[episode])))

    def steadied(self) -> Self:
        """As a fixed camera would have seen it, had it always been turned as in the last episode."""
        stands = Stands.of(self._by_episode())
        return replace(self, stands=stands)._changed(functools.partial(stands.warped, interpolation=cv2.INTER_LINEAR))

    def _by_episode(self) -> list[np.ndarray]:
        return np.split(self.frames, np.flatnonzero(np.diff(self.episodes)) + 1)

    def _changed(self, change: Callable[[np.ndarray, int], np.ndarray]) -> Self:
        frames, later = (np.stack(list(map(change, clip, self.episodes))) for clip in (self.frames, self.later))
        return replace(self, frames=frames, later=later)

    def tracks(self) -> tuple[np.ndarray, ...]:
        """For corners in the frames: their moments, their pixels, and their pixels in the later frames."""
        followed = [follow(grey(frame), grey(later)) for frame, later in zip(self.frames, self.later, strict=True)]
        moments = np.repeat(np.arange(len(followed)), [each.shape[1] for each in followed])
        return moments, *np.concatenate(followed, axis=1)

    def flow(self, moments: np.ndarray) -> np.ndarray:
        """(moments, height, width, 2): how far each pixel moves. It is 0 where nothing changes."""
        estimator: Any = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
        pairs = zip(self.frames[moments], self.later[moments], strict=True)
        return np.stack([estimator.calc(grey(a), grey(b), None) * _differs(a, b)[..., None] for a, b in pairs])

    def busy_share(self) -> float:
        """Of the picture's corners, how many move, in a pair with a little more movement than usual."""
        moments, start, end = self.tracks()
        moves = np.linalg.norm(end - start, axis=1) > STILL
        return float(np.percentile(np.bincount(moments, moves, 1) / np.bincount(moments, minlength=1).clip(1), 60))


def _differs(frame: np.ndarray, later: np.ndarray) -> np.ndarray:
    return cv2.dilate((cv2.absdiff(frame, later).max(-1) > _CHANGED).astype(np.uint8), np.ones((5, 5), np.uint8))
