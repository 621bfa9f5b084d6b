"""Muon. `torch.optim.Muon` always works in bf16, which is slow on most CPUs, and cannot skip a step on the device."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from flowrl.hardware import has_fast_bf16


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
        skip = self.found_inf.bool()
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    average = self.state[weight].setdefault("average", torch.zeros_like(weight))
                    gradient = torch.where(skip, average, weight.grad)
                    average.lerp_(gradient, 1 - group["momentum"])
                    direction = _orthogonalise(gradient.lerp(average, group["momentum"])) * ~skip
                    weight.sub_(direction, alpha=group["lr"] * 0.2 * max(weight.shape) ** 0.5)


def _orthogonalise(matrix: Tensor) -> Tensor:
    """Five Newton-Schulz steps, which bring every singular value close to 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalise(matrix.T).T
    x = matrix / matrix.norm().clamp_min(1e-12)
    x = x.bfloat16() if has_fast_bf16(x.device) else x
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.float()
