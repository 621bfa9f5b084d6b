"""The norm and the MLP of a Llama layer, in fewer passes over memory than autograd would make."""

import copy
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from flowrl.adapters.smolvla.linear import linear


def in_dtype(module: Any, dtype: torch.dtype) -> Any:
    """A stand-in for `module` whose weights are rounded copies. Their gradients reach the originals."""
    rounded = copy.copy(module)
    rounded._parameters = {name: each if each is None else each.to(dtype) for name, each in module._parameters.items()}
    rounded._modules = {name: in_dtype(child, dtype) for name, child in module.named_children()}
    return rounded


def rms_norm(module: Any, x: Tensor) -> Tensor:
    """`module(x)`. torch has a fused kernel for this on a GPU only."""
    weight = module.weight.to(x.dtype)
    epsilon = module.variance_epsilon
    if not x.is_cpu or x.dtype != torch.float32:
        return F.rms_norm(x, weight.shape, weight, epsilon)
    scale = torch.linalg.vector_norm(x.detach(), dim=-1, keepdim=True).square_().div_(len(weight))
    scale = scale.add_(epsilon).rsqrt_()
    return _Normalise.apply(x, scale, weight) if torch.is_grad_enabled() else (x * scale).mul_(weight)


def gated_mlp(mlp: Any, x: Tensor) -> Tensor:
    """`mlp(x)`, for the SiLU gate that SmolVLM has."""
    gate, up = linear(mlp.gate_proj, x), linear(mlp.up_proj, x)
    gated = _Gate.apply(gate, up) if torch.is_grad_enabled() else F.silu(gate, inplace=True).mul_(up)
    return linear(mlp.down_proj, gated)


class _Normalise(torch.autograd.Function):
    """The backward pass is LayerNorm's fused one, with a mean of zero and its centring term added back."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, scale: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, scale, weight)
        return (x * scale).mul_(weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, Tensor]:
        x, scale, weight = ctx.saved_tensors
        of_x, of_weight, _ = torch.ops.aten.native_layer_norm_backward(
            gradient, x, weight.shape, torch.zeros_like(scale), scale, weight, None, [True, True, False]
        )
        return of_x.addcmul_((gradient @ weight)[..., None], scale, value=1 / len(weight)), None, of_weight


class _Gate(torch.autograd.Function):
    """silu(gate) * up. The gradients overwrite the inputs, so a graph can be run backward only once."""

    @staticmethod
    def forward(ctx: Any, gate: Tensor, up: Tensor) -> Tensor:
        ctx.save_for_backward(gate, up)
        return F.silu(gate).mul_(up)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        gate, up = ctx.saved_tensors
        of_gate = torch.ops.aten.silu_backward.grad_input(up.mul_(gradient), gate, grad_input=up)
        return of_gate, F.silu(gate, inplace=True).mul_(gradient)
