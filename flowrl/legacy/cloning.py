"""How earlier releases cloned a policy, in terms of today's `clone`."""

import functools
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lerobot.utils.constants import ACTION, OBS_STATE

from flowrl.checkpoints.checkpoint import Checkpoint
from flowrl.data.demonstrations import Demonstration
from flowrl.simulation.simulator import as_vector, images_in
from flowrl.starter import cache, cloning, features

Course = cloning.CloneSchedule
Workshop = cache.BuildCache
open_workshop = cache.open_cache


class Frames:
    def __init__(self, demonstrations: Sequence[Demonstration], chunk: int) -> None:
        self.demonstrations = demonstrations
        self.stats = functools.partial(features.statistics_of, demonstrations)
        self.features = functools.partial(features.features_of, demonstrations[0])
        self._frames = [(episode, step) for episode in demonstrations for step in episode.observations]
        self._chunk = chunk

    def __len__(self) -> int:
        return len(self._frames)

    def batch(self, rows: torch.Tensor) -> dict[str, Any]:
        items = []
        for episode, step in (self._frames[row] for row in rows.tolist()):
            seen = episode.observations[step]
            item = {key: image.transpose(2, 0, 1) / np.float32(255) for key, image in images_in(seen).items()}
            item |= {OBS_STATE: as_vector(seen["agent_pos"]), ACTION: episode.chunks_from([step], self._chunk)[0]}
            items.append(item | {"task": episode.instruction})
        return torch.utils.data.default_collate(items)


def _clone(
    train_backbone: bool, policy: Any, preprocess: Any, frames: Frames, steps: Any, workshop: Workshop | None = None
) -> None:
    """`steps` was a number in the first release, and a schedule in the second."""
    schedule = Course(steps) if isinstance(steps, int) else steps
    checkpoint = Checkpoint.of(policy, preprocess, None)
    with tempfile.TemporaryDirectory() as scratch:
        cloning.clone(checkpoint, frames.demonstrations, schedule, workshop or Workshop(Path(scratch)), train_backbone)


clone_whole_network = functools.partial(_clone, True)
clone_expert = functools.partial(_clone, False)
