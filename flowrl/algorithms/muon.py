"""Muon. `torch.optim.Muon` always works in bf16, which is slow on most CPUs, and cannot skip a step on the device."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from flowrl.hardware import has_fast_bf16

_STEPS = 5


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
    """Newton-Schulz steps, which bring every singular value close to 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalise(matrix.T).T
    x = matrix / matrix.norm().clamp_min(1e-12)
    if has_fast_bf16(x.device):
        x = x.bfloat16()
    elif x.shape[1] >= 2 * x.shape[0]:
        return _all_steps(x @ x.T) @ x
    for _ in range(_STEPS):
        x = _step(x @ x.T) @ x
    return x.float()


def _step(gram: Tensor) -> Tensor:
    """The matrix by which one step multiplies x, given x x^T."""
    factor = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
    factor.diagonal().add_(3.4445)
    return factor


def _all_steps(gram: Tensor) -> Tensor:
    """The product of the steps' matrices, which is cheaper for a wide x. It needs fp32: bf16 would diverge."""
    product = factor = _step(gram)
    for _ in range(_STEPS - 1):
        gram = factor @ gram @ factor
        factor = _step(gram)
        product = factor @ product
    return product
