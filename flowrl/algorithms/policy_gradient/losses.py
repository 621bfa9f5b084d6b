"""The clipped objective, as pure functions of log-probabilities."""

import torch
from torch import Tensor

from flowrl.policy.noise.base import Noise

RATIO_AXES = {"element": (), "step": (2, 3), "chunk": (1, 2, 3)}  # of (B, S, M, A), summed into one ratio
MAX_LOG_RATIO = 20.0
DUAL_CLIP = 3.0


def pool_log_ratio(log_ratio: Tensor, mask: Tensor, ratio: str) -> tuple[Tensor, Tensor]:
    """Join the counted elements' log-ratios per element, step or chunk. Returns them and which of them count."""
    log_ratio = torch.where(mask, log_ratio, 0)
    axes = RATIO_AXES[ratio]
    return (log_ratio.sum(axes, keepdim=True), mask.any(axes, keepdim=True)) if axes else (log_ratio, mask)


def clipped_loss(log_ratio: Tensor, advantage: Tensor, clip: float) -> tuple[Tensor, Tensor, Tensor]:
    """PPO's loss for each ratio, whether it was clipped, and whether it was too wild to use at all.

    The dual clip bounds the one case that PPO leaves open: a large ratio with a negative advantage.
    """
    sane = log_ratio.abs() <= MAX_LOG_RATIO  # false for NaN
    ratio = torch.where(sane, log_ratio, 0).exp()
    gain = torch.minimum(ratio.clamp_max(DUAL_CLIP) * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)
    return -gain * sane, (ratio - 1).abs() > clip, ~sane


def anchor_loss(moved: Tensor, mask: Tensor, noise: Noise, explored_weight: float, other_weight: float) -> Tensor:
    """Twice the KL to the starting policy, from how far the means have `moved` (B, S, N, A) in units of their std.

    The reward never scores the modes that have no noise, so without a weight they wander with the network's.
    """
    explored = noise.to_modes(moved)
    unexplored = moved - noise.from_modes(explored)
    return explored_weight * (explored * mask).square().sum() + other_weight * unexplored.square().sum()
