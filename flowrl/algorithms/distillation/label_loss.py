"""The loss that makes the flow end at a given chunk, from whichever noise it starts.

Plain flow matching learns the labels' whole spread. Where the policy cannot see what tells two labels apart, it then
draws one of them, and often the wrong one. This loss scores the flow's own estimates of the chunk instead, at the times
that the sampler visits. So the policy learns the typical label, and takes fewer steps to do it.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from flowrl.adapters.base import Adapter
from flowrl.algorithms.distillation.buffer import ObservationBuffer
from flowrl.algorithms.optimisers.micro_batches import MicroBatches
from flowrl.base.batches import Batch
from flowrl.base.devices import to_device
from flowrl.policy.noise.base import flow_times

_QUADRATIC_WITHIN = 0.1  # normalised units; larger errors count linearly, so that odd labels do not set the step


@dataclass(frozen=True)
class Labels(Batch):
    row: Tensor  # of the observation, in the buffer
    chunk: Tensor  # (labels, N, A), normalised
    length: Tensor  # how many of its positions count
    priority: Tensor  # its relative chance of being drawn


class LabelLoss:
    name, weight = "labels", 1.0
    labels: Labels

    def __init__(self, adapter: Adapter, buffer: ObservationBuffer, batch_size: int, micro_batch_gb: float) -> None:
        self._adapter, self._buffer, self._batch_size = adapter, buffer, batch_size
        self._micro_batches = MicroBatches(adapter.policy, micro_batch_gb)

    def backward(self, rng: np.random.Generator) -> Tensor:
        """Every rank draws the whole batch, and computes the part whose observations it holds."""
        adapter, count, chances = self._adapter, self._batch_size, self.labels.priority.double().numpy()
        labels = self.labels[torch.from_numpy(rng.choice(len(chances), count, p=chances / chances.sum()))]
        latent = torch.from_numpy(rng.standard_normal((count, 1, adapter.length, adapter.padded_size), np.float32))
        later = flow_times(adapter.steps)[rng.integers(min(1, adapter.steps - 1), adapter.steps, (count, 1))]
        elements = int(labels.length.sum()) * adapter.action_size

        def loss_of(rows: Tensor) -> Tensor:
            return self._errors(labels[rows], latent[rows], later[rows]) / elements

        return self._micro_batches.backward(loss_of, self._buffer.held_here(labels.row).nonzero()[:, 0], self.weight)

    def metrics(self) -> dict[str, float]:
        return {}

    def _errors(self, labels: Labels, latent: Tensor, later: Tensor) -> Tensor:
        """Of two estimates: from the `latent` (B, 1, length, D) at t = 1, and from the way to that one at `later`."""
        adapter, device = self._adapter, self._adapter.device
        velocity = adapter.velocity(self._buffer.prefixes(labels.row))
        labels, latent, later = (
            labels.map(lambda tensor: to_device(tensor, device)),
            latent.to(device),
            later.to(device),
        )

        first = latent - velocity(latent, torch.ones_like(later))
        t = later[..., None, None]
        on_the_way = first.detach().lerp(latent, t)
        second = on_the_way - t * velocity(on_the_way, later)

        estimates = torch.cat([first, second], dim=1)[..., : adapter.executed, : adapter.action_size]
        wanted = labels.chunk[:, None].expand_as(estimates)
        errors = F.smooth_l1_loss(estimates, wanted, reduction="none", beta=_QUADRATIC_WITHIN).mean(1)
        counted = torch.arange(adapter.executed, device=device) < labels.length[:, None]
        return (errors * counted[..., None]).sum()
