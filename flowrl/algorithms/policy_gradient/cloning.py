"""Losses beside a policy gradient's, which clone labelled decisions."""

import itertools
from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from flowrl.adapters.prefix import Encoded
from flowrl.algorithms.base import Setup
from flowrl.algorithms.distillation.label_loss import LabelLoss, Labels, Observed
from flowrl.algorithms.distillation.overstep import Overstep
from flowrl.algorithms.holding import hold_labels
from flowrl.rollout.experience import iteration_of
from flowrl.rollout.records import Exploration
from flowrl.rollout.replay import ReplayBuffer

_RECENCY = 0.9  # how often an iteration's decisions are sampled, against the next one's
_COPIED_AT_ONCE = 64  # prefixes


class Cloning(LabelLoss, ABC):
    """A `batch` of its labels, over all ranks, joins each optimiser step."""

    def __init__(self, setup: Setup, observed: Observed, weight: float, batch: int) -> None:
        adapter = setup.adapter
        super().__init__(
            adapter, adapter, observed, batch, setup.memory.micro_batch_gb, Overstep.of(adapter, setup.spec)
        )
        self.weight = weight
        self.labels = _whole(torch.empty(0), torch.empty(0, 0), torch.empty(0))
        self._setup = setup

    @abstractmethod
    def learn_from(self, rollout: Exploration, advantages: np.ndarray) -> None: ...

    def backward(self, rng: np.random.Generator) -> Tensor:
        return super().backward(rng) if len(self.labels) else torch.zeros((), device=self._setup.adapter.device)


class HoldLoss(Cloning):
    """The labels of `holding.py`, for the latest rollout. Its rows number that one's holds, over all ranks."""

    name = "hold"

    def __init__(self, setup: Setup, weight: float, batch: int) -> None:
        super().__init__(setup, self, weight, batch)

    def learn_from(self, rollout: Exploration, advantages: np.ndarray) -> None:
        holds = [(episode.rank, hold.record.row) for episode in rollout.episodes for hold in episode.holds]
        self._store = rollout.prefixes
        self._places = torch.tensor(holds)
        chunks = hold_labels(rollout.episodes, self._setup.adapter, self._setup.spec)
        self.labels = _whole(torch.arange(len(holds)), chunks, torch.ones(len(holds)))

    def prefixes(self, rows: Tensor) -> Encoded:
        return self._store.gather(self._places[rows, 1].tolist())

    def held_here(self, rows: Tensor) -> Tensor:
        return self._places[rows, 0] == self._setup.world.rank


class SelfImitation(Cloning):
    """The chunks of the last iterations that did better than expected: https://arxiv.org/abs/1806.05635

    A policy gradient can use a decision only while the policy is near the one that made it. This reuses it for longer.
    It also learns from the luck of the flow's initial noise, which a policy gradient does not score.
    """

    name = "self_imitation"

    def __init__(self, setup: Setup, weight: float, batch: int, iterations_kept: int) -> None:
        self.replay = ReplayBuffer(Labels, setup.adapter, setup.memory, setup.folder, setup.world, iterations_kept)
        super().__init__(setup, self.replay, weight, batch)

    def learn_from(self, rollout: Exploration, advantages: np.ndarray) -> None:
        iteration = self.replay.iterations.stop
        self.replay.experience.begin(iteration)
        self.replay.extend([self._store_the_better(rollout, advantages)] if (advantages > 0).any() else [], iteration)
        labels = self.replay.decisions or self.labels[:0]
        self.labels = replace(labels, priority=labels.priority * _RECENCY ** (iteration - iteration_of(labels.row)))

    def _store_the_better(self, rollout: Exploration, advantages: np.ndarray) -> Labels:
        world = self._setup.world
        decisions = [(episode.rank, record) for episode in rollout.episodes for record in episode.records]
        better = list(itertools.compress(decisions, advantages > 0))
        mine = [number for number, (rank, _) in enumerate(better) if rank == world.rank]
        rows = torch.zeros(len(better), dtype=torch.long)
        for some in map(list, itertools.batched(mine, _COPIED_AT_ONCE)):
            prefixes = rollout.prefixes.gather([better[number][1].row for number in some])
            rows[some] = torch.tensor(self.replay.experience.add(prefixes))
        chunks = torch.from_numpy(np.stack([record.chunk for _, record in better]))
        if self._overstep:  # exploration leaves them rough
            chunks -= self._overstep(chunks)
        return _whole(world.sum(rows), chunks, torch.from_numpy(advantages[advantages > 0]))


def _whole(rows: Tensor, chunks: Tensor, priority: Tensor) -> Labels:
    return Labels(rows, chunks, torch.full_like(rows, chunks.shape[1]), priority)
