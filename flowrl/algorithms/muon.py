"""Muon. `torch.optim.Muon` always works in bf16, which is slow on most CPUs, and cannot skip a step on the device."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from flowrl.hardware import has_fast_bf16

_STEPS = 5
_CONSTANT, _WEIGHTS, _SHIFTS = 0.9031, torch.tensor([0.007578, 0.1629]), torch.tensor([[1.471e-5], [0.008062]])


def is_hidden_matrix(name: str, weight: Tensor) -> bool:
    """Embeddings, norms, biases and the projections to and from actions are better left to Adam."""
    return weight.ndim == 2 and (".layers." in name or "mlp" in name)


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, orthogonalised and scaled so that AdamW's learning rates carry over. For matrices only."""

    def __init__(self, parameters: Iterable[Tensor], lr: float, momentum: float = 0.9) -> None:
        super().__init__(parameters, {"lr": lr, "momentum": momentum})
        self.found_inf = torch.zeros(())
        """As with torch's fused optimisers: while this is 1, a step changes nothing."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        skip, taken = self.found_inf.bool(), 1 - self.found_inf
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    if not self.state[weight]:
                        self.state[weight]["average"] = torch.zeros_like(weight)
                    average = self.state[weight]["average"]
                    gradient = torch.where(skip, average, weight.grad)
                    average.lerp_(gradient, 1 - group["momentum"])
                    direction = _orthogonalise(gradient.lerp_(average, group["momentum"]))
                    weight.addcmul_(direction, taken, value=-group["lr"] * 0.2 * max(weight.shape) ** 0.5)


def _orthogonalise(matrix: Tensor) -> Tensor:
    """Bring every singular value above 0.2% of the matrix's norm close to 1."""
    return (_by_inverses if matrix.is_cpu else _by_newton_schulz)(matrix / matrix.norm().clamp_min(1e-12))


def _by_newton_schulz(x: Tensor) -> Tensor:
    if x.shape[0] > x.shape[1]:
        return _by_newton_schulz(x.T).T
    x = x.bfloat16() if has_fast_bf16(x.device) else x
    for _ in range(_STEPS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.float()


def _by_inverses(x: Tensor) -> Tensor:
    """Take each singular value s to s * (constant + sum of weight / (s^2 + shift)), for a fifth of the arithmetic.

    This is the minimax fit to Newton-Schulz's mean, 0.92, for s from 0.0017 to 1. It stays between 0.76 and 1.08, where
    Newton-Schulz swings from 0.68 to 1.2, and below that range the two rise alike.
    """
    wide = x.shape[0] <= x.shape[1]
    shifted = (x @ x.T if wide else x.T @ x).repeat(len(_SHIFTS), 1, 1)
    shifted.diagonal(dim1=1, dim2=2).add_(_SHIFTS)
    inverses = torch.cholesky_inverse(torch.linalg.cholesky(shifted)).mT  # symmetric, and contiguous this way round
    factor = torch.tensordot(_WEIGHTS, inverses, 1)
    factor.diagonal().add_(_CONSTANT)
    return factor @ x if wide else x @ factor
