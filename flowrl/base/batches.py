"""Records of tensors that share their first axis."""

from collections.abc import Callable, Sequence
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F


class Batch:
    """The base of dataclasses whose fields are all tensors with one row per item."""

    def tensors(self) -> dict[str, Tensor]:
        return dict(vars(self))

    def map(self, function: Callable[[Tensor], Tensor]) -> Self:
        return type(self)(**{name: function(tensor) for name, tensor in self.tensors().items()})

    def __len__(self) -> int:
        return len(next(iter(self.tensors().values())))

    def __getitem__(self, rows: Tensor | slice) -> Self:
        return self.map(lambda tensor: tensor[rows])

    @property
    def device(self) -> torch.device:
        return next(iter(self.tensors().values())).device

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors().values())

    @staticmethod
    def concat[B: Batch](parts: Sequence[B]) -> B:
        """Join batches. Where they differ in size on another axis, as prompts do, the smaller are padded with zeros."""
        if len(parts) == 1:
            return parts[0]
        columns = {name: _join([getattr(part, name) for part in parts]) for name in parts[0].tensors()}
        return type(parts[0])(**columns)


def _join(tensors: list[Tensor]) -> Tensor:
    shapes = {tensor.shape[1:] for tensor in tensors}
    if len(shapes) > 1:
        largest = [max(sizes) for sizes in zip(*shapes, strict=True)]
        for n, tensor in enumerate(tensors):
            missing = [wanted - size for wanted, size in zip(largest, tensor.shape[1:], strict=True)]
            tensors[n] = F.pad(tensor, [amount for after in reversed(missing) for amount in (0, after)])
    return torch.cat(tensors)
