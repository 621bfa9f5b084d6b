"""The loss that makes the flow end at a given chunk, from whichever noise it starts.

Plain flow matching learns the labels' whole spread. Where the policy cannot see what tells two labels apart, it then
samples one of them, and often the wrong one. This loss scores the flow's own estimates of the chunk instead, at the
times that the sampler visits. So the policy learns the typical label, and takes fewer steps to do it.
"""

import functools
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from flowrl.adapters.base import Adapter
from flowrl.adapters.prefix import Encoded
from flowrl.algorithms.distillation.overstep import Overstep
from flowrl.algorithms.optimisers.micro_batches import MicroBatches
from flowrl.base.batches import Batch
from flowrl.base.devices import to_device
from flowrl.policy.noise.base import flow_times

_QUADRATIC_WITHIN = 0.1  # normalised units; larger errors count linearly, so that odd labels do not set the step
_OVERSTEP_WEIGHT = 10  # against an error in a label


@dataclass(frozen=True)
class Labels(Batch):
    row: Tensor  # of the observation, in the dataset
    chunk: Tensor  # (labels, positions, A), normalised
    length: Tensor  # how many of its positions count
    priority: Tensor  # its relative chance of being sampled


class Observed(Protocol):
    """Stored observations, each of which is on one rank."""

    def prefixes(self, rows: Tensor) -> Encoded: ...

    def held_here(self, rows: Tensor) -> Tensor: ...


class LabelLoss:
    """`whole` is the view of the `adapter` for labels that are longer than what that computes."""

    name = "labels"
    weight = 1.0
    labels: Labels

    def __init__(
        self,
        adapter: Adapter,
        whole: Adapter,
        dataset: Observed,
        batch_size: int,
        micro_batch_gb: float,
        overstep: Overstep | None = None,
    ) -> None:
        self._overstep = overstep
        self._short = adapter
        self._whole = whole
        self._dataset = dataset
        self._batch_size = batch_size
        self._micro_batches = {view: MicroBatches(view.policy, micro_batch_gb) for view in (adapter, whole)}

    def backward(self, rng: np.random.Generator) -> Tensor:
        """Every rank samples the whole batch, and computes the part whose observations it holds."""
        whole = self._whole
        count = self._batch_size
        labels = self._sample(rng)
        latent = torch.from_numpy(rng.standard_normal((count, 1, whole.length, whole.padded_size), np.float32))
        later = flow_times(whole.steps)[rng.integers(min(1, whole.steps - 1), whole.steps, (count, 1))]
        elements = int(labels.length.sum()) * whole.action_size

        def loss_of(view: Adapter, rows: Tensor) -> Tensor:
            cut = replace(labels[rows], chunk=labels.chunk[rows, : view.length])
            return self._errors(view, cut, latent[rows, :, : view.length], later[rows]) / elements

        def backward_of(view: Adapter, chosen: Tensor) -> Tensor:
            rows = chosen.nonzero()[:, 0]
            return self._micro_batches[view].backward(functools.partial(loss_of, view), rows, self.weight)

        is_short = labels.length <= self._short.length  # as most are, and a position costs the same with no label
        held = self._dataset.held_here(labels.row)
        return backward_of(self._short, held & is_short) + backward_of(whole, held & ~is_short)

    def metrics(self) -> dict[str, float]:
        return {}

    def _sample(self, rng: np.random.Generator) -> Labels:
        chances = self.labels.priority.double().numpy()
        return self.labels[torch.from_numpy(rng.choice(len(chances), self._batch_size, p=chances / chances.sum()))]

    def _prefixes(self, labels: Labels) -> Encoded:
        return self._dataset.prefixes(labels.row)

    def _errors(self, adapter: Adapter, labels: Labels, latent: Tensor, later: Tensor) -> Tensor:
        """Of two estimates: from the `latent` (B, 1, length, D) at t = 1, and from the way to that one at `later`."""
        device = adapter.device
        velocity = adapter.velocity(self._prefixes(labels))
        labels = labels.map(lambda tensor: to_device(tensor, device))
        latent = latent.to(device)
        later = later.to(device)

        first = adapter.predict_clean(velocity, latent, torch.ones_like(later))
        on_the_way = first.detach().lerp(latent, later[..., None, None])
        second = adapter.predict_clean(velocity, on_the_way, later)

        positions = labels.chunk.shape[1]
        estimates = torch.cat([first, second], dim=1)[..., :positions, : adapter.action_size]
        errors = _smooth_l1(estimates - labels.chunk[:, None]).mean(1)
        if self._overstep:
            errors = errors + _OVERSTEP_WEIGHT * _smooth_l1(self._overstep(estimates[:, -1]))
        counted = torch.arange(positions, device=device) < labels.length[:, None]
        return (errors * counted[..., None]).sum()


def _smooth_l1(errors: Tensor) -> Tensor:
    return F.smooth_l1_loss(errors, torch.zeros_like(errors), reduction="none", beta=_QUADRATIC_WITHIN)
