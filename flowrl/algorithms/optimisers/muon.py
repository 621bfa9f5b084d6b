"""Muon: https://kellerjordan.github.io/posts/muon

`torch.optim.Muon` always works in bf16, which is slow on most CPUs, and cannot skip a step on the device.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from flowrl.base.devices import to_device
from flowrl.base.products import MUCH_WORK, product

# The usual five Newton-Schulz steps take a singular value s in 0.0017..1 to 0.92 on average, swinging from 0.68 to 1.2.
# s * (constant + sum of weight / (s^2 + shift)) is the minimax fit to that average. It stays between 0.76 and 1.08,
# rises alike for smaller s, and takes a fifth of the arithmetic.
_FIT_CONSTANT = 0.9031
_FIT_WEIGHTS = torch.tensor([0.007578, 0.1629])
_FIT_SHIFTS = torch.tensor([[1.471e-5], [0.008062]])
_ADAMW_RMS = 0.2  # of a typical AdamW step, in units of its learning rate
_WHOLE_UP_TO = 256  # rows or columns, whichever are fewer
_STRIP = 128


def is_hidden_matrix(name: str, weight: Tensor) -> bool:
    """Embeddings, norms, biases and the projections to and from actions are better left to Adam."""
    return weight.ndim == 2 and (".layers." in name or "mlp" in name)


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, orthogonalised and scaled so that AdamW's learning rates carry over. For matrices only."""

    def __init__(self, parameters: Iterable[Any], lr: float, momentum: float = 0.9) -> None:
        super().__init__(parameters, {"lr": lr, "momentum": momentum})
        self.found_inf = torch.zeros(())
        """As with torch's fused optimisers: while this is 1, a step changes nothing."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        found_inf = self.found_inf.to(self.param_groups[0]["params"][0].device)
        skip = found_inf.bool()
        taken = 1 - found_inf
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None:
                    by_shape[weight.shape].append(weight)
            for shape, weights in by_shape.items():
                size = -group["lr"] * _ADAMW_RMS * max(shape) ** 0.5
                self._move(
                    weights, [self._nesterov(weight, group["momentum"], skip) for weight in weights], size, taken
                )

    def _move(self, weights: Sequence[Any], averages: Sequence[Tensor], size: float, taken: Tensor) -> None:
        """Weights of one shape, along their orthogonalised `averages`, unless `taken` is 0."""
        by_place = map(orthogonalise, zip(*map(strips, averages), strict=True))
        for parts, directions in zip(zip(*map(strips, weights), strict=True), by_place, strict=True):
            for part, direction in zip(parts, directions, strict=True):
                part.addcmul_(direction, taken, value=size)

    def _nesterov(self, weight: Any, momentum: float, skip: Tensor) -> Tensor:
        if not self.state[weight]:
            self.state[weight]["average"] = torch.zeros_like(weight)
        average = self.state[weight]["average"]
        gradient = torch.where(skip, average, weight.grad)
        average.lerp_(gradient, 1 - momentum)
        return gradient.lerp_(average, momentum)


def strips(matrix: Tensor) -> Sequence[Tensor]:
    """Views of a large matrix, which are orthogonalised apart. For SmolVLA's expert, that saves 5/6 of the work."""
    short = int(matrix.shape[1] < matrix.shape[0])
    count = math.ceil(matrix.shape[short] / _STRIP) if min(matrix.shape) > _WHOLE_UP_TO else 1
    return matrix.tensor_split(count, short)


def orthogonalise(matrices: Sequence[Tensor]) -> list[Tensor]:
    """Bring every singular value above 0.2% of its matrix's norm close to 1. The matrices have one shape."""
    first = matrices[0]
    if first.is_mps:  # which may lack these factorisations
        return [matrix.to(first.device) for matrix in orthogonalise([matrix.cpu() for matrix in matrices])]
    wide = first.shape[0] <= first.shape[1]
    times = product if first.numel() * min(first.shape) >= MUCH_WORK else F.linear  # the second one transposed
    matrices = [matrix.contiguous() for matrix in matrices]
    grams = torch.stack([times(matrix, matrix) if wide else times(matrix.T, matrix.T) for matrix in matrices])
    pairs = zip(_inverse_roots(grams), matrices, strict=True)
    return [times(root, matrix.T) if wide else times(matrix, root) for root, matrix in pairs]


def _inverse_roots(grams: Tensor) -> Tensor:
    """By the fit above. All are factorised in one call, since a GPU spends more on a call than on so small a matrix."""
    squared_norms = grams.diagonal(dim1=1, dim2=2).sum(1).clamp_min(1e-24)[:, None, None]
    shifted = (grams / squared_norms).repeat(len(_FIT_SHIFTS), 1, 1, 1)
    shifted.diagonal(dim1=2, dim2=3).add_(to_device(_FIT_SHIFTS, grams.device)[..., None])
    inverses = torch.cholesky_inverse(torch.linalg.cholesky_ex(shifted).L).mT  # symmetric, and contiguous this way
    roots = torch.tensordot(to_device(_FIT_WEIGHTS, grams.device), inverses, 1)
    roots.diagonal(dim1=1, dim2=2).add_(_FIT_CONSTANT)
    return roots * squared_norms.rsqrt()
