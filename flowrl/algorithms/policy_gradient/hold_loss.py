"""The labels of `holding.py`, as a loss beside a policy gradient's."""

import numpy as np
import torch
from torch import Tensor

from flowrl.adapters.prefix import Encoded
from flowrl.algorithms.base import Setup
from flowrl.algorithms.distillation.label_loss import LabelLoss, Labels
from flowrl.algorithms.holding import hold_labels
from flowrl.rollout.records import Exploration

_BATCH = 16  # decisions per optimiser step, over all ranks


class HoldLoss:
    """Its rows number the holds of the latest rollout, over all ranks."""

    name = "hold"
    weight = 1.0

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._loss = LabelLoss(setup.adapter, setup.adapter, self, _BATCH, setup.memory.micro_batch_gb)
        self._places = torch.empty(0, 2)  # of each row: its rank, and its prefix's row there

    def learn_from(self, rollout: Exploration) -> None:
        self._store = rollout.prefixes
        self._places = torch.tensor([(each.rank, hold.record.row) for each in rollout.episodes for hold in each.holds])
        chunks = hold_labels(rollout.episodes, self._setup.adapter, self._setup.spec)
        rows = torch.arange(len(chunks))
        self._loss.labels = Labels(rows, chunks, torch.full_like(rows, chunks.shape[1]), torch.ones(len(rows)))

    def backward(self, rng: np.random.Generator) -> Tensor:
        return self._loss.backward(rng) if len(self._places) else torch.zeros((), device=self._setup.adapter.device)

    def metrics(self) -> dict[str, float]:
        return {}

    def prefixes(self, rows: Tensor) -> Encoded:
        return self._store.gather(self._places[rows, 1].tolist())

    def held_here(self, rows: Tensor) -> Tensor:
        return self._places[rows, 0] == self._setup.world.rank
