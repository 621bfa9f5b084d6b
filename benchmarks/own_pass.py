"""Scores a large policy by flowrl's own forward pass.

`lerobot-eval` has no way to start from zero noise, and it runs the real backbone in bf16, which many CPUs emulate.
"""

from typing import Any

from commands import TEST_SEED
from flowrl import api
from flowrl.config import build
from flowrl.evaluation.scoring import Evaluation, evaluate
from flowrl.rollout.actors import FlowActor
from flowrl.rollout.player import Player

# Stock lerobot takes seconds for each episode at this size, so a run leaves the scoring to the stages after it.
UNSCORED = ("eval.episodes=4", "eval.validation_episodes=0", "eval.zero_noise=false", "eval.as_trained=false")


def own_play(*settings: str, starts: int, zero_noise: bool = False) -> Evaluation:
    """Of the policy and the env that `flowrl.train` would take from these `settings`."""
    config = api.settings(*settings)
    with build.pool(build.env_for(config.env, config.policy)) as pool:
        actor = FlowActor.of(build.adapter(config.policy, pool.spec), zero_noise)
        return evaluate(Player(pool), actor, range(TEST_SEED, TEST_SEED + starts))


def own_score(*settings: str, starts: int, zero_noise: bool = False) -> dict[str, Any]:
    return own_play(*settings, starts=starts, zero_noise=zero_noise).summary().as_dict()
