"""The value function: an MLP on features that the frozen backbone has already computed."""

import torch
from torch import Tensor, nn

# The backbone's features count only as so many, or they would drown the rest.
_MOST_FEATURES = 128
_MOST_BESIDE_SIMULATOR_STATE = 8  # they then add little, but would let the critic learn episodes by heart


class Critic(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("std", torch.ones(inputs))
        self.layers = nn.Sequential(
            nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, 1)
        )

    def standardise(self, inputs: Tensor, features: int, privileged: bool) -> None:
        """Pooled features vary little around a large mean. The backbone is frozen, so one batch fixes their scale."""
        self.mean.copy_(inputs.mean(0))
        self.std.copy_(inputs.std(0, correction=0).clamp_min(1e-3))
        self.std[:features] *= max(1, features / (_MOST_BESIDE_SIMULATOR_STATE if privileged else _MOST_FEATURES))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.layers(((inputs - self.mean) / self.std).clamp(-10, 10))[..., 0]
