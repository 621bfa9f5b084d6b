"""The one type for a recorded episode, whether a dataset, an expert or a replay gave it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

Video = Callable[[Sequence[int]], np.ndarray]
"""From steps to a camera's images at them: (steps, height, width, 3)."""


@dataclass(frozen=True)
class Trajectory:
    """Each array has a row for each step, from before its action."""

    states: np.ndarray
    actions: np.ndarray
    instructions: Sequence[str]
    success: bool | None  # None if nobody has said
    simulator_states: np.ndarray | None = None
    taken_over: np.ndarray | None = None  # whether a person gave the action in place of a policy, if that is recorded
    episode: int = 0  # its number in a dataset
    videos: Mapping[str, Video] = field(default_factory=dict)  # under lerobot's keys; they are read on demand
    pictured: Sequence[int] = ()  # the steps whose images are of use

    def __len__(self) -> int:
        return len(self.actions)

    def images(self, steps: Sequence[int]) -> dict[str, np.ndarray]:
        return {camera: video(steps) for camera, video in self.videos.items()}

    def instructions_at(self, steps: Sequence[int]) -> list[str]:
        return [self.instructions[step] for step in steps]

    def chunks_from(self, steps: Sequence[int], length: int) -> np.ndarray:
        """(len(steps), length, A). The last action repeats past the end."""
        return self.actions.take(np.add.outer(steps, np.arange(length)), axis=0, mode="clip")

    def loaded(self, stride: int = 1) -> Self:
        """With the images of its first step and of every `stride`-th in memory."""
        steps = sorted({0, *range(self.episode % stride, len(self), stride)})
        return self.with_images(steps, self.images(steps))

    def with_images(self, steps: Sequence[int], images: Mapping[str, Sequence[np.ndarray] | np.ndarray]) -> Self:
        videos = {camera: _in_memory(dict(zip(steps, each, strict=True))) for camera, each in images.items()}
        return replace(self, videos=videos, pictured=steps)

    def at_rate(self, ratio: float) -> Self:
        """With `ratio` times as many steps a second. This is right only for actions that are positions."""
        if ratio == 1:
            return self
        recorded = np.arange(len(self))
        wanted = np.arange(round(recorded[-1] * ratio) + 1) / ratio

        def resampled(values: np.ndarray) -> np.ndarray:
            return np.column_stack([np.interp(wanted, recorded, column) for column in values.T]).astype(np.float32)

        steps, first = np.unique(np.round(np.multiply(self.pictured, ratio)).astype(int), return_index=True)
        sources = np.take(self.pictured, first).tolist()
        states = resampled(self.states)
        states[steps] = self.states[sources]  # as they were when the images were taken
        instructions = self.instructions_at(wanted.astype(int).clip(max=recorded[-1]).tolist())
        changed = replace(self, states=states, actions=resampled(self.actions), instructions=instructions)
        return changed.with_images(steps.tolist(), self.images(sources))


def _in_memory(images: Mapping[int, np.ndarray]) -> Video:
    return lambda steps: np.stack([images[step] for step in steps])
