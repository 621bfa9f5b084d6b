"""Augmentation that keeps a policy from finding its way by its joints alone.

A few dozen episodes can be told apart by their states, so a policy learns them by heart and neglects its cameras.
Here a frame's state and its label get the same random shift. Only the images then say where to go from that state.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from flowrl.adapters.base import Adapter
from flowrl.adapters.prefix import Encoded
from flowrl.algorithms.distillation.label_loss import LabelLoss, Labels
from flowrl.algorithms.offline.examples import Examples


@dataclass(frozen=True)
class ShiftedLabels(Labels):
    shift: Tensor  # (labels, state size), in the robot's units


class ShiftedLoss(LabelLoss):
    """`std` is that of the shifts, for each joint."""

    def __init__(
        self, adapter: Adapter, examples: Examples, std: np.ndarray, batch_size: int, micro_batch_gb: float
    ) -> None:
        super().__init__(adapter, adapter.over_the_whole_chunk(), examples, batch_size, micro_batch_gb)
        self.labels = examples.training
        self._examples = examples
        self._std = torch.from_numpy(std)
        poses = np.stack([np.zeros_like(std), np.ones_like(std)])
        zero, one = adapter.from_env_units(poses[:, None], poses)
        self._label_per_shift = one - zero  # 0 for relative actions

    def _sample(self, rng: np.random.Generator) -> ShiftedLabels:
        labels = super()._sample(rng)
        shift = self._std * torch.from_numpy(rng.standard_normal((len(labels), len(self._std)), np.float32))
        chunk = labels.chunk + shift[:, None] * self._label_per_shift
        return ShiftedLabels(labels.row, chunk, labels.length, labels.priority, shift)

    def _prefixes(self, labels: Labels) -> Encoded:
        assert isinstance(labels, ShiftedLabels)
        return self._examples.prefixes(labels.row, labels.shift)
