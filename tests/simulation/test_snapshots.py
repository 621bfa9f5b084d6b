"""Saving and restoring Gymnasium envs."""

import collections
import dataclasses
import functools

import gymnasium
import numpy as np
import pytest

from flowrl.envs.lerobot.env import LeRobotSuite
from flowrl.rollout.actors import Recorded
from flowrl.rollout.player import Player, TimeLimits
from flowrl.rollout.records import Start
from flowrl.simulation.pool import EnvPool
from support.toy import toy


class Wandering:
    """Its actions follow from the seed and the time. It records the simulator's state."""

    observes = False
    threads = 1

    def __init__(self, spec):
        self.low, self.high = spec.action_low, spec.action_high

    def act(self, observations):
        moments = [[episode.start.seed, round(1000 * episode.time_used)] for episode in observations.episodes]
        chunks = [np.random.default_rng(moment).uniform(self.low, self.high) / 3 for moment in moments]
        return Recorded(np.float32(chunks)[:, None].repeat(5, axis=1), list(observations.privileged))


class Late(gymnasium.ActionWrapper):
    """It keeps state where a snapshot does not look."""

    def reset(self, **options):
        self.waiting = collections.deque([np.zeros(6, np.float32)] * 2)
        return super().reset(**options)

    def action(self, action):
        self.waiting.append(action)
        return self.waiting.popleft()


arm = functools.partial(
    gymnasium.make, "flowrl/SO101Place-v0", image_size=8, randomize={"mass": 0.5, "friction": 0.5, "servo_gains": 0.5}
)


def metaworld():
    return LeRobotSuite("metaworld", {"task": "push-v3"}, look="lean")


@pytest.mark.slow
@pytest.mark.parametrize(("make_env", "workers"), [(arm, 0), (arm, 2), (metaworld, 0)])
def test_an_episode_restored_in_another_slot_goes_on_to_the_last_bit(make_env, workers):
    with EnvPool(make_env, slots=2, workers=workers) as pool:
        player, actor = Player(pool), Wandering(pool.spec)
        whole = player.play(actor, list(map(Start, range(3))), limits=TimeLimits(others=30), saves=True).episodes
        later = [dataclasses.replace(episode.start, snapshot=episode.snapshots[2]) for episode in whole]
        rest = player.play(actor, later[1:] + later[:1], limits=TimeLimits(others=30)).episodes
    for episode, again in zip(whole[1:] + whole[:1], rest, strict=True):
        assert again.steps == 20
        assert np.array_equal(episode.records[2:], again.records)


@pytest.mark.parametrize("make_env", [lambda: Late(arm()), toy()])
def test_an_env_that_cannot_be_restored_exactly_gives_no_snapshots(make_env):
    with EnvPool(make_env, slots=1) as pool:
        (episode,) = (
            Player(pool).play(Wandering(pool.spec), [Start(0)], limits=TimeLimits(others=10), saves=True).episodes
        )
    assert episode.steps
    assert not episode.snapshots
