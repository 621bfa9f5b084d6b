"""The norm, the heads and the MLP of a Llama layer, and a layer in another dtype."""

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
    """`module(x)`, by torch's own kernel."""
    return F.rms_norm(x, module.weight.shape, module.weight.to(x.dtype), module.variance_epsilon)


def heads(layer: Any, projection: str, hidden: Tensor) -> Tensor:
    return linear(getattr(layer.self_attn, projection), hidden).unflatten(-1, (-1, layer.self_attn.head_dim))


def gated_mlp(mlp: Any, x: Tensor) -> Tensor:
    """`mlp(x)`, for the SiLU gate that SmolVLM has."""
    return linear(mlp.down_proj, F.silu(linear(mlp.gate_proj, x)) * linear(mlp.up_proj, x))
