"""Labels for the positions of a chunk after the executed ones, which lerobot plays under real-time chunking.

They are the labels of the same episode's next observations. Those follow on from a label only as far as the policy did
what that label says, so they are taken from its latest successes alone.
"""

import torch
from torch import Tensor

from flowrl.algorithms.distillation.dataset import Decisions, Origin

_LATEST_ITERATIONS = 4


def continued(decisions: Decisions, chunks: Tensor, lengths: Tensor, positions: int) -> tuple[Tensor, Tensor]:
    """Chunks (decisions, N, A) made `positions` long, and how many positions of each count."""
    executed = chunks.shape[1]
    goes_on = _goes_on(decisions) & (lengths == executed)
    parts = [chunks]
    total = lengths
    unbroken = torch.ones_like(goes_on)
    for ahead in range(1, -(-positions // executed)):
        unbroken = unbroken & goes_on.roll(1 - ahead)
        parts.append(chunks.roll(-ahead, 0))
        total = total + unbroken * lengths.roll(-ahead)
    return torch.cat(parts, dim=1)[:, :positions], total.clamp_max(positions)


def _goes_on(decisions: Decisions) -> Tensor:
    """Whether each row is of such a success, and the next row is that episode's next decision."""
    iteration = decisions.iteration
    same_episode = decisions.episode == decisions.episode.roll(-1)
    same_episode[-1] = False
    is_played = decisions.origin != Origin.RECORDING
    return same_episode & is_played & (decisions.reward > 0) & (iteration > iteration.max() - _LATEST_ITERATIONS)
