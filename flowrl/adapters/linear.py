"""Linear layers that move less memory, for the large matrices where that costs as much as multiplying."""

from typing import Any

import torch
from torch import Tensor

_LARGE = 100_000  # weights
_FEW_ROWS = 64


def linear(module: Any, x: Tensor) -> Tensor:
    """`module(x)`. Where the weight has a `.grad` already, the backward pass adds to it in place."""
    weight = module.weight
    if module.bias is not None or weight.numel() < _LARGE:
        return module(x)
    in_place = weight.grad is not None and torch.is_grad_enabled()
    return (_InPlaceGradient.apply if in_place else _product)(x.flatten(0, -2), weight).unflatten(0, x.shape[:-1])


def activated(mlp: Any, x: Tensor) -> Tensor:
    """The first half of a vision layer's MLP. oneDNN applies the GELU to each block while it is still in the cache."""
    weight, frozen = mlp.fc1.weight, not (x.requires_grad or mlp.fc1.weight.requires_grad)
    fits = frozen and x.is_cpu and x.dtype == torch.float32 and mlp.config.hidden_act == "gelu_pytorch_tanh"
    if fits and weight.numel() >= _LARGE and hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        return torch.ops.mkldnn._linear_pointwise(x, weight, mlp.fc1.bias, "gelu", [], "tanh")
    return mlp.activation_fn(mlp.fc1(x))


def _product(x: Tensor, weight: Tensor) -> Tensor:
    """On a CPU, a few rows go through up to twice as fast when the product is taken the other way round."""
    return (weight @ x.T).T.contiguous() if x.is_cpu and len(x) <= _FEW_ROWS else x @ weight.T


class _InPlaceGradient(torch.autograd.Function):
    """Autograd would write each micro-batch's gradient to a new matrix, and then read it again to add it."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.total = weight.grad
        return _product(x, weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, None]:
        x, weight = ctx.saved_tensors
        ctx.total.addmm_(gradient.T, x)
        return gradient @ weight if ctx.needs_input_grad[0] else None, None
