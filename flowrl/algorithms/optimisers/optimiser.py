"""Steps on an adapter's trained weights: Muon for hidden matrices and Adam for the rest, over all ranks."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from flowrl.adapters.base import Adapter
from flowrl.algorithms.optimisers.muon import Muon, is_hidden_matrix
from flowrl.algorithms.optimisers.rounding import Rounding
from flowrl.base.distributed import World


class LossTerm(Protocol):
    """A loss that samples its own data. Added to an optimiser's `terms`, it joins every step of any algorithm."""

    name: str  # it is logged as loss/NAME
    weight: float

    def backward(self, rng: np.random.Generator) -> Tensor:
        """Add this rank's share of the weighted loss's gradient to the weights', and return its share of the loss."""

    def metrics(self) -> dict[str, float]:
        """Metrics to log before training, and after each iteration."""


class Optimiser:
    """
    Args:
        adam_share: Adam's learning rate, as a share of Muon's. Without `muon`, Adam trains everything at the full rate.
        backbone_share: The same for a backbone that is trained, against the expert.
        extra: Weights outside the adapter. They get a rate of their own.
    """

    def __init__(
        self,
        adapter: Adapter,
        world: World,
        muon: type[Muon] | None = Muon,
        adam_share: float = 1.0,
        backbone_share: float = 1.0,
        extra: Sequence[Tensor] = (),
        betas: tuple[float, float] = (0.9, 0.999),
    ) -> None:
        self._world = world
        trained = {name: weight for name, weight in adapter.trained().items() if weight.requires_grad}
        self.terms: list[LossTerm] = []
        self.weights = [*trained.values(), *extra]
        self.rounding = Rounding(trained, adapter.checkpoint.stock_dtypes)

        by_adam: dict[float, list[Tensor]] = {}  # both by their share of the learning rate
        by_muon: dict[float, list[Tensor]] = {}
        for name, weight in trained.items():
            share = 1.0 if adapter.is_of_the_expert(name) else backbone_share
            if muon and is_hidden_matrix(name, weight):
                by_muon.setdefault(share, []).append(weight)
            else:
                by_adam.setdefault(share * (adam_share if muon else 1), []).append(weight)
        self._shares = [*by_adam, None, *by_muon]
        groups = [{"params": weights} for weights in (*by_adam.values(), list(extra))]
        self._optimisers: list[Any] = [torch.optim.Adam(groups, betas=betas, fused=True)]
        if muon and by_muon:
            self._optimisers.append(muon([{"params": weights} for weights in by_muon.values()], lr=0))

        # All gradients are views of one buffer: one message between ranks, one norm, one check for NaN.
        sizes = [weight.numel() for weight in self.weights]
        self.gradient = torch.zeros(sum(sizes), device=adapter.device)
        for tensor, part in zip(self.weights, self.gradient.split(sizes), strict=True):
            tensor.grad = part.view_as(tensor)

    def set_lr(self, lr: float, extra_lr: float = 0.0) -> None:
        groups = (group for optimiser in self._optimisers for group in optimiser.param_groups)
        for group, share in zip(groups, self._shares, strict=True):
            group["lr"] = extra_lr if share is None else lr * share

    def descend(self, rng: np.random.Generator, max_norm: float) -> tuple[dict[str, Tensor], Tensor]:
        """A step on the `terms` alone, unless their gradient is not finite. Returns their values, and its norm."""
        losses = self.begin(rng)
        norm = self.clip(max_norm)
        self.step(skip=~norm.isfinite())
        return losses, norm

    def begin(self, rng: np.random.Generator) -> dict[str, Tensor]:
        """Start a new gradient with that of the `terms`, and return their values."""
        self.gradient.zero_()
        return {f"loss/{term.name}": self._world.sum(term.backward(rng)) for term in self.terms}

    def clip(self, max_norm: float) -> Tensor:
        """Add up the ranks' gradients, and shorten the sum. Returns its norm before that."""
        norm = self._world.sum(self.gradient).norm()
        self.gradient.mul_((max_norm / norm).clamp_max(1))
        return norm

    def step(self, skip: Tensor) -> None:
        """Whether to `skip` is read on the device, so a GPU's host never waits."""
        if skip.is_mps and skip:  # whose fused Adam may lack this switch
            return
        with self.rounding.lifted():
            for optimiser in self._optimisers:
                if not skip.is_mps:
                    optimiser.found_inf = skip.float()
                optimiser.step()

    def snapshot(self) -> list[Tensor]:
        with self.rounding.lifted():
            return [weight.detach().to("cpu", copy=True) for weight in self.weights]

    @torch.no_grad()
    def shorten(self, snapshot: list[Tensor], keep: float) -> None:
        """Keep only this share of the way that the weights have gone since the `snapshot`."""
        with self.rounding.lifted():
            for weight, old in zip(self.weights, snapshot, strict=True):
                weight.copy_(old.to(weight.device).lerp(weight, keep) if keep else old)

    def state_dict(self) -> dict[str, Any]:
        states = [optimiser.state_dict() for optimiser in self._optimisers]
        return {"optimizers": states, "remainders": self.rounding.remainders}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The weights have to be in place already."""
        for optimiser, saved in zip(self._optimisers, state["optimizers"], strict=True):
            optimiser.load_state_dict(saved)
        self.rounding.restart()
        for name, remainder in state["remainders"].items():
            self.rounding.remainders[name].copy_(remainder)
