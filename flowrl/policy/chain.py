"""What sampling a flow returns."""

from dataclasses import dataclass

from torch import Tensor
from torch.distributions import Normal

from flowrl.base.batches import Batch


@dataclass(frozen=True)
class Chain(Batch):
    """The noisy steps that led to a batch of chunks: all that is needed to score them again."""

    x: Tensor  # (B, S, length, D), what went into each step
    draw: Tensor  # (B, S, M, A), the modes of what came out
    mean: Tensor  # (B, S, M, A), of the Gaussian that `draw` came from
    std: Tensor  # (B, S, 1, A)
    index: Tensor  # (B, S), which of the noisy steps these are

    @property
    def distribution(self) -> Normal:
        return Normal(self.mean, self.std, validate_args=False)

    def select(self, rows: Tensor, steps: Tensor) -> "Chain":
        """Rows (B,), and for each of them the steps (B, S) to keep."""
        return self.map(lambda tensor: tensor[rows[:, None], steps])


Sample = tuple[Tensor, Chain | None]
"""The normalised chunks (B, N, A) and, if they were explored, their chain."""
