"""The loss that makes the flow end at a given chunk, from whichever noise it starts.

Plain flow matching learns the labels' whole spread. Where the policy cannot see what tells two labels apart, it then
samples one of them, and often the wrong one. This loss scores the flow's own estimates of the chunk instead, at the
times that the sampler visits. So the policy learns the typical label, and takes fewer steps to do it.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from flowrl.adapters.base import Adapter
from flowrl.algorithms.distillation.dataset import AggregatedDataset
from flowrl.algorithms.optimisers.micro_batches import MicroBatches
from flowrl.base.batches import Batch
from flowrl.base.devices import to_device
from flowrl.policy.noise.base import flow_times

_QUADRATIC_WITHIN = 0.1  # normalised units; larger errors count linearly, so that odd labels do not set the step


@dataclass(frozen=True)
class Labels(Batch):
    row: Tensor  # of the observation, in the dataset
    chunk: Tensor  # (labels, positions, A), normalised
    length: Tensor  # how many of its positions count
    priority: Tensor  # its relative chance of being sampled


class LabelLoss:
    name = "labels"
    weight = 1.0
    labels: Labels

    def __init__(self, adapter: Adapter, dataset: AggregatedDataset, batch_size: int, micro_batch_gb: float) -> None:
        self._adapter = adapter
        self._dataset = dataset
        self._batch_size = batch_size
        self._micro_batches = MicroBatches(adapter.policy, micro_batch_gb)

    def backward(self, rng: np.random.Generator) -> Tensor:
        """Every rank samples the whole batch, and computes the part whose observations it holds."""
        adapter = self._adapter
        count = self._batch_size
        chances = self.labels.priority.double().numpy()
        labels = self.labels[torch.from_numpy(rng.choice(len(chances), count, p=chances / chances.sum()))]
        latent = torch.from_numpy(rng.standard_normal((count, 1, adapter.length, adapter.padded_size), np.float32))
        later = flow_times(adapter.steps)[rng.integers(min(1, adapter.steps - 1), adapter.steps, (count, 1))]
        elements = int(labels.length.sum()) * adapter.action_size

        def loss_of(rows: Tensor) -> Tensor:
            return self._errors(labels[rows], latent[rows], later[rows]) / elements

        return self._micro_batches.backward(loss_of, self._dataset.held_here(labels.row).nonzero()[:, 0], self.weight)

    def metrics(self) -> dict[str, float]:
        return {}

    def _errors(self, labels: Labels, latent: Tensor, later: Tensor) -> Tensor:
        """Of two estimates: from the `latent` (B, 1, length, D) at t = 1, and from the way to that one at `later`."""
        adapter = self._adapter
        device = adapter.device
        velocity = adapter.velocity(self._dataset.prefixes(labels.row))
        labels = labels.map(lambda tensor: to_device(tensor, device))
        latent = latent.to(device)
        later = later.to(device)

        first = adapter.predict_clean(velocity, latent, torch.ones_like(later))
        on_the_way = first.detach().lerp(latent, later[..., None, None])
        second = adapter.predict_clean(velocity, on_the_way, later)

        positions = labels.chunk.shape[1]
        estimates = torch.cat([first, second], dim=1)[..., :positions, : adapter.action_size]
        wanted = labels.chunk[:, None].expand_as(estimates)
        errors = F.smooth_l1_loss(estimates, wanted, reduction="none", beta=_QUADRATIC_WITHIN).mean(1)
        counted = torch.arange(positions, device=device) < labels.length[:, None]
        return (errors * counted[..., None]).sum()
