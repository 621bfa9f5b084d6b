"""One rollout and one update, without a trainer."""

import numpy as np

from flowrl.algorithms.grpo import GroupEstimator
from flowrl.algorithms.policy_gradient.learner import Learner
from flowrl.algorithms.ppo import CriticEstimator
from flowrl.algorithms.settings import GRPOConfig
from flowrl.rewards.returns import env_rewards
from flowrl.rewards.settings import EnvReward
from flowrl.rollout.actors import RecordingExplorer
from flowrl.rollout.player import Player
from flowrl.rollout.records import Start
from flowrl.rollout.settings import MemoryConfig
from flowrl.rollout.store import Store
from flowrl.simulation.pool import EnvPool
from support.toy import toy


def explore(policy, episodes=8, group=1, make_env=None, world=None, memory=None, **pool):
    """In the toy env."""
    with EnvPool(make_env or toy(), **{"slots": 6} | pool) as envs:
        starts = [Start(seed, member) for seed in range(episodes // group) for member in range(group)]
        explorer = RecordingExplorer(policy, Store(policy.adapter.device, memory or MemoryConfig()))
        return explorer.recorded(Player(envs, world).play(explorer, starts))


def make_learner(policy, config, *arguments, **options):
    estimator = GroupEstimator(config.gamma) if isinstance(config, GRPOConfig) else CriticEstimator(config)
    return Learner(policy, config, estimator, *arguments, **options)


def update(learner, rollout):
    return learner.update(rollout, env_rewards(EnvReward(), rollout.episodes, 0.9), np.random.default_rng(0))
