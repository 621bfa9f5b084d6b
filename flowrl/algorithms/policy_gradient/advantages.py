"""Advantages: how much better than expected each decision turned out. GAE is https://arxiv.org/abs/1506.02438"""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from flowrl.rollout.records import Episode


class Estimator(Protocol):
    """Turns rewards into advantages. Every rank sees all episodes, so an estimator needs no communication."""

    def __call__(
        self, episodes: Sequence[Episode], rewards: Sequence[np.ndarray], rng: np.random.Generator
    ) -> tuple[np.ndarray, dict[str, float]]:
        """One advantage per decision, episode after episode, and metrics. Zero means that there is nothing to learn."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


def td_errors(rewards: Tensor, values: Tensor, discount: Tensor) -> Tensor:
    """For decisions that lie episode after episode. The `discount` of an episode's last one is 0.

    That holds at the time limit too, because the critic sees the time: running out of it is a failure it can predict.
    A chunk that was cut short is one decision like any other.
    """
    return rewards + discount * values.roll(-1) - values


def gae(errors: Tensor, decay: Tensor) -> Tensor:
    """From TD errors, and lambda times their discounts. Each pass doubles how many errors a row has summed."""
    advantages = errors
    reach = 1
    while decay.any():
        advantages = advantages + decay * advantages.roll(-reach)
        decay = decay * decay.roll(-reach)
        reach *= 2
    return advantages


def group_advantages(returns: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each return, standardised within its group. A group whose returns are equal gets exactly zero."""
    advantages = np.zeros(len(returns))
    for group in np.unique(groups):
        members = groups == group
        advantages[members] = standardise(returns[members])
    return advantages


def standardise(values: np.ndarray) -> np.ndarray:
    spread = values.std()
    return (values - values.mean()) / spread if spread > 1e-6 else np.zeros_like(values)


def explained_variance(values: np.ndarray, returns: np.ndarray) -> float:
    return float(1 - np.var(returns - values) / returns.var()) if returns.var() > 1e-12 else 0.0
