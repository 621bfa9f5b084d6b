"""What the frozen backbone computed for a batch of decisions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from flowrl.base.batches import Batch

STEM = "stem"
"""A batch's key for what the vision encoder's first, frozen layers made of its images."""
Velocity = Callable[[Tensor, Tensor], Tensor]
"""The flow's field for one prefix: x (B, S, positions, D) and t (B or 1, S) give v, shaped like x."""


class Encoded(Batch):
    """What an adapter's `encode` returns: these two tensors, and whichever others its `velocity` needs.

    It is kept from sampling and reused in the update, so nothing may write to it.
    """

    features: Tensor  # (B, width), a summary of the backbone's output
    state: Tensor  # (B, state size), normalised

    def padded(self, multiple: int) -> Self:
        """The same, with any axis of varying length filled up to a `multiple`, so that few shapes occur."""
        return self


@dataclass(frozen=True)
class Prefix(Encoded):
    """The keys and values that an expert attends to."""

    keys: Tensor  # (B, L, heads, P, head size), in the backbone's dtype
    values: Tensor  # like keys
    mask: Tensor  # (B, P), true on real tokens
    features: Tensor
    state: Tensor

    def padded(self, multiple: int) -> Self:
        extra = -self.mask.shape[1] % multiple
        keys, values = (F.pad(tensor, (0, 0, 0, extra)) for tensor in (self.keys, self.values))
        return replace(self, keys=keys, values=values, mask=F.pad(self.mask, (0, extra)))


@dataclass(frozen=True)
class PrefixWithStem(Prefix):
    stem: Tensor


def masked_mean(tokens: Tensor, mask: Tensor) -> Tensor:
    return torch.where(mask[..., None], tokens.float(), 0).sum(1) / mask.sum(1, keepdim=True)
