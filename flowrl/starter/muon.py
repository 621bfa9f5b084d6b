"""Muon in fp32. `torch.optim.Muon` orthogonalises in bf16, which on most CPUs costs as much as the whole step."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, orthogonalised and scaled so that AdamW's learning rates carry over. For matrices only."""

    def __init__(self, parameters: Iterable[Tensor], lr: float, momentum: float = 0.9) -> None:
        super().__init__(parameters, {"lr": lr, "momentum": momentum})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    average = self.state[weight].setdefault("average", torch.zeros_like(weight))
                    average.lerp_(weight.grad, 1 - group["momentum"])
                    direction = _orthogonalise(weight.grad.lerp(average, group["momentum"]))
                    weight.sub_(direction, alpha=group["lr"] * 0.2 * max(weight.shape) ** 0.5)


def _orthogonalise(matrix: Tensor) -> Tensor:
    """Five Newton-Schulz steps, which bring every singular value close to 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalise(matrix.T).T
    x = matrix / matrix.norm().clamp_min(1e-12)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x
