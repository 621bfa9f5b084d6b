"""All sources' frames as one table, with a label and a priority for each."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from flowrl.adapters.base import Adapter
from flowrl.adapters.prefix import Encoded
from flowrl.algorithms.distillation.label_loss import Labels
from flowrl.algorithms.offline.frames import encode
from flowrl.algorithms.offline.sources import Source
from flowrl.algorithms.offline.weights import steps_left
from flowrl.algorithms.settings import OfflineConfig
from flowrl.base.batches import Batch
from flowrl.data.episodes import position_spread
from flowrl.rollout.player import Stop
from flowrl.rollout.settings import MemoryConfig

_ROWS_PER_SOURCE = 10**9


class Examples:
    """`training` and `held_out` label its rows. The latter are the last of the demonstrations."""

    def __init__(
        self, sources: Sequence[Source], adapter: Adapter, config: OfflineConfig, memory: MemoryConfig, stop: Stop
    ) -> None:
        cache = Path(config.cache).expanduser()
        own_memory = memory.divided(len(sources))
        self._buffers = [encode(each.dataset, each.episodes, adapter, own_memory, cache, stop) for each in sources]
        attempts: list[Labels] = []
        demonstrations: list[Labels] = []
        held_out: list[Labels] = []
        for number, source in enumerate(sources):
            labels = _labels(source, number * _ROWS_PER_SOURCE, adapter.over_the_whole_chunk())
            if source.is_of_attempts:
                attempts += labels
            else:
                trained = max(1, len(labels) - math.floor(config.held_out * len(labels)))
                demonstrations += labels[:trained]
                held_out += labels[trained:]
        shares = ((demonstrations, config.demonstrations_share), (attempts, 1 - config.demonstrations_share))
        self.training = Batch.concat([_with_share(Batch.concat(each), share) for each, share in shares if each])
        self.joint_spread = position_spread(sources[0].episodes)
        self.held_out = Batch.concat(held_out) if held_out else None

    def prefixes(self, rows: Tensor, state_shifts: Tensor | None = None) -> Encoded:
        sources = rows // _ROWS_PER_SOURCE
        parts = []
        for number in sources.unique().tolist():
            own = sources == number
            shifts = None if state_shifts is None else state_shifts[own]
            parts.append(self._buffers[number].prefixes(rows[own] % _ROWS_PER_SOURCE, shifts))
        return Batch.concat(parts)[sources.argsort(stable=True).argsort()]

    def held_here(self, rows: Tensor) -> Tensor:
        return torch.ones(len(rows), dtype=torch.bool)


def _labels(source: Source, first_row: int, adapter: Adapter) -> list[Labels]:
    """For each episode."""
    labels = []
    positions = adapter.learned_length
    for episode, weights, label_steps in zip(source.episodes, source.weights, source.label_steps, strict=True):
        steps = list(episode.pictured)
        begins = label_steps[steps].tolist()
        rows = first_row + torch.arange(len(steps))
        chunks = adapter.from_env_units(episode.chunks_from(begins, positions), episode.states[steps])
        lengths = torch.from_numpy(np.minimum(steps_left(episode)[begins], positions))
        labels.append(Labels(rows, chunks, lengths, torch.from_numpy(weights[steps])))
        first_row += len(steps)
    return labels


def _with_share(labels: Labels, share: float) -> Labels:
    return Labels(labels.row, labels.chunk, labels.length, share * labels.priority / labels.priority.sum())
