"""Rotary positions, and attention whose key heads are shared by several query heads and never expanded.

Several denoising steps attend at once to the keys and values of one prefix.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from flowrl.base.products import MUCH_WORK, mkl_lags, product

_ROPE_WAVELENGTH = 10_000  # lerobot's, whatever the backbone's config says
Pair = tuple[Tensor, Tensor]


def rotation(positions: Tensor, head_size: int) -> Pair:
    """The tables for `rotate`, from positions (B or 1, T)."""
    exponents = (2 / head_size) * torch.arange(head_size // 2, dtype=torch.float32, device=positions.device)
    angles = positions[:, None, :, None, None] / _ROPE_WAVELENGTH**exponents
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([cos, cos], dim=-1), torch.cat([-sin, sin], dim=-1)


def rotate(x: Tensor, tables: Pair) -> Tensor:
    """x is (B, steps, T, heads, size)."""
    cos, sin = tables
    return x.roll(x.shape[-1] // 2, dims=-1).float().mul_(sin).addcmul_(x, cos).to(x.dtype)


def mask_bias(visible: Tensor, group: int, dtype: torch.dtype) -> Tensor:
    """From a boolean (B, T or 1, keys), the additive mask for queries with `group` heads to a key head."""
    bias = torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, -torch.inf)
    return (bias if bias.shape[1] == 1 else bias.repeat_interleave(group, dim=1))[:, None, None]


def attend(query: Tensor, shared: Pair, bias: Tensor, own: Pair | None = None) -> Tensor:
    """Query (B, steps, T, heads, size) gives (B, steps, T, heads * size).

    The `shared` keys and values are (B, key heads, P, size). Each step may have its `own` too, which follow them and
    are laid out like the query. Without those, a `bias` that differs between positions allows one step only.
    """
    length = query.shape[2]
    # (B, key heads, steps, rows, size): the query heads that share a key head become more rows.
    grouped = query.unflatten(3, (shared[0].shape[1], -1)).movedim(3, 1).flatten(3, 4)
    if own is not None:
        own = own[0].movedim(3, 1), own[1].movedim(3, 1)
    attended = (_by_products if query.is_cpu else _by_kernel)(grouped, shared, bias, own).to(query.dtype)
    return attended.unflatten(3, (length, -1)).movedim(1, 3).flatten(3)


def attend_to_all(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """The vision encoder's attention. All three are (B, T, heads, size), and it gives (B, T, heads * size)."""
    query, key, value = (each.transpose(1, 2) for each in (query, key, value))
    length, size = query.shape[2:]
    if torch.is_grad_enabled() or length * length * size < MUCH_WORK or not mkl_lags(query):
        return F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
    heads = zip(*(each.flatten(0, 1).contiguous() for each in (query * size**-0.5, key, value.mT)), strict=True)
    attended = torch.stack([product(product(queries, keys).softmax(-1), values) for queries, keys, values in heads])
    return attended.view(query.shape).transpose(1, 2).flatten(2)


def _by_kernel(query: Tensor, shared: Pair, bias: Tensor, own: Pair | None) -> Tensor:
    steps = query.shape[2]
    if own is None:
        return F.scaled_dot_product_attention(query.flatten(2, 3), *shared, bias[:, 0]).unflatten(2, (steps, -1))
    key, value = (
        torch.cat([first[:, :, None].expand(-1, -1, steps, -1, -1), then], dim=3).flatten(1, 2)
        for first, then in zip(shared, own, strict=True)
    )
    return F.scaled_dot_product_attention(query.flatten(1, 2), key, value, bias[:, 0]).unflatten(1, (-1, steps))


def _by_products(query: Tensor, shared: Pair, bias: Tensor, own: Pair | None) -> Tensor:
    """With so few keys a CPU's fused kernel is slower, and it would work out gradients for the frozen ones too."""
    query, by_step = query.contiguous().float(), query.shape[2:4]
    shared = (shared[0].float(), shared[1].float())
    own = own and (own[0].float(), own[1].float())
    scores = (query.flatten(2, 3) @ shared[0].mT).unflatten(2, by_step)
    if own is not None:
        scores = torch.cat([scores, query @ own[0].mT], dim=-1)
    weights = torch.add(bias, scores, alpha=query.shape[-1] ** -0.5).softmax(-1)
    if own is None:
        return (weights.flatten(2, 3) @ shared[1]).unflatten(2, by_step)
    on_shared, on_own = weights.split([shared[1].shape[2], own[1].shape[3]], dim=-1)
    return (on_shared.flatten(2, 3) @ shared[1]).unflatten(2, by_step) + on_own @ own[1]
