"""What the frozen backbone computed for a batch of decisions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields

import torch
from torch import Tensor
from torch.nn import functional as F

Velocity = Callable[[Tensor, Tensor], Tensor]
"""The flow's field for one prefix: x (B, S, positions, D) and t (B or 1, S) give v, shaped like x."""


@dataclass(frozen=True)
class Prefix:
    """Kept from sampling and reused in the update. Nothing may write to these tensors."""

    keys: Tensor  # (B, L, heads, P, head size), in the backbone's dtype
    values: Tensor  # like keys
    mask: Tensor  # (B, P), true on real tokens
    features: Tensor  # (B, width), the backbone's output averaged over real tokens
    state: Tensor  # (B, state size), normalised

    def __len__(self) -> int:
        return len(self.mask)

    def __getitem__(self, rows: Tensor | slice) -> "Prefix":
        return self.map(lambda tensor: tensor[rows])

    def tensors(self) -> dict[str, Tensor]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def map(self, function: Callable[[Tensor], Tensor]) -> "Prefix":
        return Prefix(*map(function, self.tensors().values()))

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors().values())

    def padded(self, tokens: int) -> "Prefix":
        extra = tokens - self.mask.shape[1]
        if not extra:
            return self
        keys, values = (F.pad(tensor, (0, 0, 0, extra)) for tensor in (self.keys, self.values))
        return Prefix(keys, values, F.pad(self.mask, (0, extra)), self.features, self.state)

    @staticmethod
    def concat(parts: Sequence["Prefix"]) -> "Prefix":
        """Join batches whose prompts may differ in length."""
        if len(parts) == 1:
            return parts[0]
        tokens = max(part.mask.shape[1] for part in parts)
        return Prefix(*map(torch.cat, zip(*(part.padded(tokens).tensors().values() for part in parts), strict=True)))


def masked_mean(tokens: Tensor, mask: Tensor) -> Tensor:
    return torch.where(mask[..., None], tokens.float(), 0).sum(1) / mask.sum(1, keepdim=True)
