"""What a reward is, and the simulator's own."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from flowrl.errors import require_within
from flowrl.rollout.records import Episode


def at_the_end(episode: Episode, success: bool) -> np.ndarray:
    """The sparse reward: 1 for the last decision of a success."""
    return np.append(np.zeros(len(episode.executed) - 1), success)


def potential_differences(potentials: Sequence[float], gamma: float, last: float = 0.0) -> np.ndarray:
    """From the potentials before each decision, and after the `last`. With 0 there, the best policy is unchanged."""
    return gamma * np.append(potentials[1:], last) - np.asarray(potentials)


@dataclass
class Reward:
    def __call__(self, episodes: Sequence[Episode], gamma: float) -> list[np.ndarray]:
        """For each episode, a reward per decision."""
        raise NotImplementedError


@dataclass
class EnvReward(Reward):
    dense: bool = False  # the sum of the env's rewards over a chunk, instead of 1 on success
    shaping: float = 0.0  # weight of the env's `potential()`

    def __post_init__(self) -> None:
        require_within("reward", self, shaping=(0, 1000))

    def __call__(self, episodes: Sequence[Episode], gamma: float) -> list[np.ndarray]:
        return [self._own(each) + self.shaping * potential_differences(each.potentials, gamma) for each in episodes]

    def _own(self, episode: Episode) -> np.ndarray:
        if self.dense:
            return np.array(episode.env_rewards)
        return at_the_end(episode, episode.success)
