"""Finds how much noise a policy can take, from a few rollouts."""

import contextlib
from collections.abc import Callable, Sequence

from flowrl.evaluation import evaluate
from flowrl.rollout.collector import Collector
from flowrl.rollout.records import Start
from flowrl.rollout.store import MemoryConfig, PrefixStore

ROUNDS = 5  # one without noise, then a bisection
_KEPT_SUCCESS = 0.7


def noisy_success(collector: Collector, env_seeds: Sequence[int], stop: Callable[[], bool] = bool) -> float:
    with contextlib.closing(PrefixStore(collector.policy.adapter.device, MemoryConfig(0, 1))) as prefixes:
        rollout = collector.collect([Start(seed) for seed in env_seeds], prefixes, stop)
    return sum(episode.success for episode in rollout.episodes) / len(env_seeds)


def calibrate(collector: Collector, env_seeds: Sequence[int], stop: Callable[[], bool] = bool) -> float:
    """The factor on all sigmas, from 1/8 to 8, at which the policy keeps 70% of its noise-free success.

    Less noise barely changes outcomes, which leaves nothing to learn from; more trains on episodes unlike the
    policy's own. Every round plays the same starts with the same draws, which makes small samples comparable.
    """
    clean = evaluate(collector, env_seeds, stop=stop).outcomes.mean()
    if not clean:
        return 1.0
    low, high = -3.0, 3.0
    for _ in range(ROUNDS - 1):
        middle = (low + high) / 2
        collector.policy.noise.scale.fill_(2**middle)
        tolerated = noisy_success(collector, env_seeds, stop) >= _KEPT_SUCCESS * clean
        low, high = (middle, high) if tolerated else (low, middle)
    return 2 ** ((low + high) / 2)
