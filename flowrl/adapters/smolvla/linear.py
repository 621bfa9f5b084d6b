"""Faster linear layers, for large matrices."""

from typing import Any

import torch
from torch import Tensor

from flowrl.base.products import MUCH_WORK, mkl_lags, product, suits_onednn

_LARGE = 100_000  # weights
_MANY_ROWS = 256  # with these, a faster product outweighs writing its result and adding that


def linear(module: Any, x: Tensor) -> Tensor:
    """`module(x)`. Where a large weight has a `.grad` already, the backward pass adds to it in place."""
    if type(module) is not torch.nn.Linear:  # a wrapper, such as LoRA's, computes more than its `weight` says
        return module(x)
    weight = module.weight
    if weight.numel() < _LARGE and not (x.numel() * len(weight) >= MUCH_WORK and mkl_lags(x)):
        return module(x)
    if not torch.is_grad_enabled():
        return product(x, weight, module.bias)
    if not weight.is_leaf:  # a rounded copy, which has no `.grad` of its own
        return module(x)
    return _Linear.apply(x.flatten(0, -2), weight, module.bias).unflatten(0, x.shape[:-1])


def activated(mlp: Any, x: Tensor) -> Tensor:
    """The first half of a vision layer's MLP. oneDNN applies the GELU to each block while it is still in the cache."""
    weight = mlp.fc1.weight
    fits = not torch.is_grad_enabled() and mlp.config.hidden_act == "gelu_pytorch_tanh"
    if fits and type(mlp.fc1) is torch.nn.Linear and weight.numel() >= _LARGE and suits_onednn(x):
        return torch.ops.mkldnn._linear_pointwise(x, weight, mlp.fc1.bias, "gelu", [], "tanh")
    return mlp.activation_fn(mlp.fc1(x))


class _Linear(torch.autograd.Function):
    """Autograd would write each micro-batch's gradient to a new matrix, and then read it again to add it."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.total = weight.grad if weight.numel() >= _LARGE else None
        return product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
        (x, weight) = ctx.saved_tensors
        (for_x, for_weight, for_bias) = ctx.needs_input_grad
        of_weight = None
        if for_weight and ctx.total is None:
            of_weight = product(gradient.T, x.T)
        elif for_weight and suits_onednn(x) and len(x) >= _MANY_ROWS:
            ctx.total.add_(product(gradient.T, x.T))
        elif for_weight:
            ctx.total.addmm_(gradient.T, x)
        return product(gradient, weight.T) if for_x else None, of_weight, gradient.sum(0) if for_bias else None
