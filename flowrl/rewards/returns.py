"""From an episode's outcome to a reward for each of its decisions."""

from collections.abc import Callable, Sequence

import numpy as np

from flowrl.rewards.settings import EnvReward, LearnedReward
from flowrl.rollout.records import Episode

Reward = Callable[[Sequence[Episode], float], list[np.ndarray]]
"""Given episodes and gamma: for each episode, a reward per decision."""


def at_the_end(episode: Episode, success: bool) -> np.ndarray:
    """The sparse reward: 1 for the last decision of a success."""
    return np.append(np.zeros(len(episode.executed) - 1), success)


def potential_differences(potentials: Sequence[float], gamma: float, last: float = 0.0) -> np.ndarray:
    """From the potentials before each decision, and after the `last`. With 0 there, the best policy is unchanged."""
    return gamma * np.append(potentials[1:], last) - np.asarray(potentials)


def env_rewards(config: EnvReward, episodes: Sequence[Episode], gamma: float) -> list[np.ndarray]:
    def of(episode: Episode) -> np.ndarray:
        # A success counts if it lasts for as long as the episode goes on. Otherwise a grasp that barely holds would do.
        own = np.array(episode.env_rewards) if config.dense else at_the_end(episode, episode.success and episode.held)
        return own + config.shaping * potential_differences(episode.potentials, gamma)

    return list(map(of, episodes))


def learned_rewards(config: LearnedReward, episodes: Sequence[Episode], gamma: float) -> list[np.ndarray]:
    rewards = [at_the_end(episode, bool(episode.verdict)) for episode in episodes]
    for reward, episode in zip(rewards, episodes, strict=True):
        if episode.progress:
            # The last potential is kept, so that a near miss is worth more than doing nothing.
            *before, last = episode.progress
            reward += config.progress_weight * potential_differences(before, gamma, last)
    return rewards
