"""Losses beside a policy gradient's, which clone labelled decisions of its latest rollout."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from flowrl.adapters.prefix import Encoded
from flowrl.algorithms.base import Setup
from flowrl.algorithms.distillation.label_loss import LabelLoss, Labels
from flowrl.algorithms.distillation.overstep import Overstep
from flowrl.algorithms.holding import hold_labels
from flowrl.rollout.records import Exploration


class Cloning(ABC):
    """Its rows number the labelled decisions, over all ranks. A `batch` of them joins each optimiser step."""

    name: str

    def __init__(self, setup: Setup, weight: float, batch: int) -> None:
        adapter = setup.adapter
        self._setup = setup
        self._overstep = Overstep.of(adapter, setup.spec)
        self._loss = LabelLoss(adapter, adapter, self, batch, setup.memory.micro_batch_gb, self._overstep)
        self.weight = self._loss.weight = weight
        self._places = torch.empty(0, 2)  # of each row: its rank, and its prefix's row there

    @abstractmethod
    def learn_from(self, rollout: Exploration, advantages: np.ndarray) -> None: ...

    def _label(self, rollout: Exploration, places: Sequence[tuple[int, int]], chunks: Tensor, priority: Tensor) -> None:
        self._store = rollout.prefixes
        self._places = torch.tensor(places)
        rows = torch.arange(len(chunks))
        self._loss.labels = Labels(rows, chunks, torch.full_like(rows, chunks.shape[1]), priority)

    def backward(self, rng: np.random.Generator) -> Tensor:
        if not len(self._places) or not self._loss.labels.priority.any():
            return torch.zeros((), device=self._setup.adapter.device)
        return self._loss.backward(rng)

    def metrics(self) -> dict[str, float]:
        return {}

    def prefixes(self, rows: Tensor) -> Encoded:
        return self._store.gather(self._places[rows, 1].tolist())

    def held_here(self, rows: Tensor) -> Tensor:
        return self._places[rows, 0] == self._setup.world.rank


class HoldLoss(Cloning):
    """The labels of `holding.py`."""

    name = "hold"

    def learn_from(self, rollout: Exploration, advantages: np.ndarray) -> None:
        places = [(episode.rank, hold.record.row) for episode in rollout.episodes for hold in episode.holds]
        chunks = hold_labels(rollout.episodes, self._setup.adapter, self._setup.spec)
        self._label(rollout, places, chunks, torch.ones(len(places)))


class SelfImitation(Cloning):
    """The chunks that did better than expected: https://arxiv.org/abs/1806.05635

    A policy gradient scores only the exploration noise. This also learns from the luck of the flow's initial noise.
    """

    name = "self_imitation"

    def learn_from(self, rollout: Exploration, advantages: np.ndarray) -> None:
        records = [(episode.rank, record) for episode in rollout.episodes for record in episode.records]
        chunks = torch.from_numpy(np.stack([record.chunk for _, record in records]))
        if self._overstep:  # exploration leaves them rough
            chunks -= self._overstep(chunks)
        places = [(rank, record.row) for rank, record in records]
        self._label(rollout, places, chunks, torch.from_numpy(advantages).clamp_min(0))
