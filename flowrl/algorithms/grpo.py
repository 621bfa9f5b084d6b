"""GRPO: each episode against the others from the same start, with no critic. https://arxiv.org/abs/2402.03300"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from flowrl.algorithms.base import Setup
from flowrl.algorithms.policy_gradient.advantages import group_advantages
from flowrl.algorithms.policy_gradient.algorithm import PolicyGradient
from flowrl.algorithms.settings import GRPOConfig
from flowrl.rollout.records import Episode


def grpo(config: GRPOConfig, setup: Setup) -> PolicyGradient:
    return PolicyGradient.of(config, GroupEstimator(config.gamma), setup)


@dataclass(frozen=True)
class GroupEstimator:
    gamma: float

    def __call__(
        self, episodes: Sequence[Episode], rewards: Sequence[np.ndarray], rng: np.random.Generator
    ) -> tuple[np.ndarray, dict[str, float]]:
        returns = np.array([reward @ self.gamma ** np.arange(len(reward)) for reward in rewards])
        groups = np.array([episode.start.seed for episode in episodes])
        advantages = group_advantages(returns, groups)
        useful = len(set(groups[advantages != 0])) / len(set(groups))
        return advantages.repeat([len(reward) for reward in rewards]), {"train/useful_groups": useful}

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass
