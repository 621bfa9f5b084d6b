"""Muon: https://kellerjordan.github.io/posts/muon

`torch.optim.Muon` always works in bf16, which is slow on most CPUs, and cannot skip a step on the device.
"""

import math
from collections.abc import Iterable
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
            for weight in group["params"]:
                if weight.grad is not None:
                    if not self.state[weight]:
                        self.state[weight]["average"] = torch.zeros_like(weight)
                    average = self.state[weight]["average"]
                    gradient = torch.where(skip, average, weight.grad)
                    average.lerp_(gradient, 1 - group["momentum"])
                    direction = orthogonalise(gradient.lerp_(average, group["momentum"]))
                    weight.addcmul_(direction, taken, value=-group["lr"] * _ADAMW_RMS * max(weight.shape) ** 0.5)


def orthogonalise(matrix: Tensor) -> Tensor:
    """Bring every singular value above 0.2% of the matrix's norm close to 1.

    A large matrix is treated strip by strip. For SmolVLA's expert, that is a sixth of the arithmetic.
    """
    if matrix.is_mps:  # which may lack these factorisations
        return orthogonalise(matrix.cpu()).to(matrix.device)
    if min(matrix.shape) <= _WHOLE_UP_TO:
        return _orthogonalise_whole(matrix)
    short = int(matrix.shape[1] < matrix.shape[0])
    strips = matrix.tensor_split(math.ceil(matrix.shape[short] / _STRIP), short)
    return torch.cat([_orthogonalise_whole(strip) for strip in strips], short)


def _orthogonalise_whole(matrix: Tensor) -> Tensor:
    wide = matrix.shape[0] <= matrix.shape[1]
    times = product if matrix.numel() * min(matrix.shape) >= MUCH_WORK else F.linear  # the second one transposed
    matrix = matrix.contiguous()
    gram = times(matrix, matrix) if wide else times(matrix.T, matrix.T)
    squared_norm = gram.diagonal().sum().clamp_min(1e-24)
    shifted = (gram / squared_norm).repeat(len(_FIT_SHIFTS), 1, 1)
    shifted.diagonal(dim1=1, dim2=2).add_(to_device(_FIT_SHIFTS, matrix.device))
    inverses = torch.cholesky_inverse(torch.linalg.cholesky_ex(shifted).L).mT  # symmetric, and contiguous this way
    factor = torch.tensordot(to_device(_FIT_WEIGHTS, matrix.device), inverses, 1)
    factor.diagonal().add_(_FIT_CONSTANT)
    factor *= squared_norm.rsqrt()
    return times(factor, matrix.T) if wide else times(matrix, factor)
