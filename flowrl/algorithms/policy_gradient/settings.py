"""The settings that PPO and GRPO share."""

import math
from dataclasses import dataclass

from flowrl.algorithms.base import AlgoConfig
from flowrl.algorithms.policy_gradient.losses import RATIO_AXES
from flowrl.base.errors import require_choice, require_within

SCHEDULES = {
    "constant": lambda progress: 1.0,
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
}


@dataclass
class PolicyGradientConfig(AlgoConfig):
    lr: float = 4e-4  # with a KL target, only where the step size starts
    kl_target: float | None = 0.025  # per element and iteration; unset: the step size stays at lr
    kl_limit: float = 0.15  # an update that gets this far is stopped and pulled back
    optimizer: str = "muon"  # for the expert's matrices, with Adam for the rest; or adam for all
    schedule: str = "linear"
    noise_lr: float = 3e-3
    min_advantage: float = 0.3  # decisions whose standardised advantage is smaller are not replayed
    epochs: int = 2
    minibatch: int = 128  # decisions per optimiser step, over all ranks
    ratio: str = "element"
    clip: float = 0.2
    max_grad_norm: float = 1.0
    anchor: float = 0.0  # weight of the KL to the starting policy
    shape_anchor: float = 0.2  # the same for the modes that smooth noise leaves unexplored; it keeps motion smooth
    gamma: float = 0.97  # per decision
    group_size: int = 1  # episodes that share a start

    def __post_init__(self) -> None:
        require_choice("algo.schedule", self.schedule, SCHEDULES)
        require_choice("algo.optimizer", self.optimizer, ("adam", "muon"))
        require_choice("algo.ratio", self.ratio, RATIO_AXES)
        require_within(
            "algo",
            self,
            lr=(0, 1),
            kl_target=(1e-9, self.kl_limit),
            kl_limit=(1e-9, 1e6),
            noise_lr=(0, 1),
            min_advantage=(0, 10),
            epochs=(1, 1000),
            minibatch=(1, 10_000_000),
            clip=(1e-6, 1),
            max_grad_norm=(1e-9, 1e9),
            anchor=(0, 1e6),
            shape_anchor=(0, 1e6),
            gamma=(0, 1),
            group_size=(1, 10_000),
        )

    def episodes_per_start(self) -> int:
        return self.group_size
