"""Practice on arrays, held to the Gymnasium env."""

import dataclasses
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from flowrl import api
from flowrl.config import build
from flowrl.envs.so101 import scene
from flowrl.envs.so101.batch import ArmBatch, batch_for
from flowrl.envs.so101.env import SO101Env
from flowrl.rollout.actors import Recorded
from flowrl.rollout.player import Player, TimeLimits
from flowrl.rollout.records import Start
from flowrl.simulation.contract import STATE

TASK_FILES = Path(scene.__file__).with_name("task_files")
CHUNK = 13  # which the batch cuts unevenly
STARTS = [Start(seed) for seed in range(6)]
OWNERS = ("desk=realistic", "randomize=sensible")


class Scripted:
    """Plays the expert's actions, which aim well on even seeds. It records what it is shown."""

    observes = False
    threads = 1

    def __init__(self, env, bend=lambda actions: actions):
        self.plans = {}
        for start in STARTS:
            env.reset(seed=start.seed)
            self.plans[start.seed] = bend(
                env.expert_actions(np.random.default_rng(start.seed), 0.04 * (start.seed % 2))
            )

    def act(self, observations):
        chunks = []
        for episode in observations.episodes:
            step = round(episode.time_used * episode.time_limit)
            chunks.append(self.plans[episode.start.seed].take(step + np.arange(CHUNK), axis=0, mode="clip"))
        return Recorded(np.stack(chunks), list(np.hstack([observations.seen[STATE], observations.privileged])))


def open_pool(*settings, make_env=None):
    env = api.settings("env.workers=0", "env.batch=2", "env.image_size=8", *settings).env
    return build.pool(env, make_env), build.env_factory(env)().unwrapped


def outcomes(rollout):
    return [(episode.success, episode.executed, episode.instruction) for episode in rollout.episodes]


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        *([f"env.task={TASK_FILES / name}.yaml"] for name in ("pick", "pick_color", "place", "push", "stack")),
        ["env=so101_drawer"],
        [*OWNERS, "env.units=range"],
    ],
)
def test_it_plays_the_episodes_of_the_gym_env(settings):
    pool, env = open_pool(*settings)
    with pool:
        actor = Scripted(env)
        theirs = Player(pool).play(actor, STARTS)
        practice = Player(pool).for_practice()
        ours = practice.play(actor, STARTS)
    assert isinstance(practice.simulation, ArmBatch)
    assert outcomes(ours) == outcomes(theirs)
    assert 0 < ours.success < 1 or settings[0].startswith("desk")
    for our, their in zip(ours.episodes, theirs.episodes, strict=True):
        assert np.array_equal(our.records[0], their.records[0])
        np.testing.assert_allclose(our.records[:3], their.records[:3], atol=0.002)  # until a contact magnifies it
        if our.success:
            np.testing.assert_allclose(our.records, their.records, atol=0.1)


def test_each_task_of_a_suite_practises_on_arrays_of_its_own():
    pool, env = open_pool("env.tasks=[so101_pick,so101_stack]")
    with pool:
        actor = Scripted(env)
        for task, name in enumerate(pool.spec.task_names):
            theirs = Player(pool).play(actor, STARTS[task::2])
            practice = Player(pool).for_practice(task)
            ours = practice.play(actor, STARTS[task::2])
            assert isinstance(practice.simulation, ArmBatch)
            assert outcomes(ours) == outcomes(theirs)
            assert {episode.task for episode in ours.episodes + theirs.episodes} == {name}


@pytest.mark.parametrize("limit", ["joint_speed:20", "table_force:1"])
def test_an_arm_over_its_limits_is_stopped_at_the_same_step(limit):
    pool, env = open_pool(f"+env.limits={{{limit}}}", "env.desk.max_relative_target=20")
    with pool:
        actor = Scripted(env, lambda actions: actions + np.float32([0, 12, 0, 0, 0, 0]) * ("force" in limit))
        ours = Player(pool).for_practice().play(actor, STARTS)
        assert outcomes(ours) == outcomes(Player(pool).play(actor, STARTS))
    assert all(not episode.success and episode.steps < 60 for episode in ours.episodes)


def test_threads_change_nothing_and_a_time_limit_holds():
    pool, env = open_pool(*OWNERS)
    with pool:
        actor = Scripted(env)
        played = [
            Player(batch_for(env, pool.spec, None, threads)).play(actor, STARTS, limits=TimeLimits({"": 30}))
            for threads in (0, 3)
        ]
    for one, other in zip(*(rollout.episodes for rollout in played), strict=True):
        assert np.array_equal(one.records, other.records)
    assert max(episode.steps for episode in played[0].episodes) == 30


def test_a_restored_episode_goes_on_to_the_last_bit():
    pool, env = open_pool(*OWNERS, "env.limits.table_force=null")
    with pool:
        player = Player(pool).for_practice()
        actor = Scripted(env)
        whole = player.play(actor, STARTS, saves=True).episodes[::-1]
        later = [dataclasses.replace(episode.start, snapshot=episode.snapshots[3]) for episode in whole]
        steps_before = player.tally.physics_steps
        rest = player.play(actor, later).episodes
    for episode, again in zip(whole, rest, strict=True):
        assert np.array_equal(episode.records[3:], again.records)
        assert (episode.success, episode.time_used) == (again.success, again.time_used)
    assert player.tally.physics_steps - steps_before == steps_before - len(STARTS) * 3 * CHUNK


def test_a_nan_action_or_a_divergence_spoils_only_its_own_episode():
    pool, env = open_pool()
    with pool:
        player = Player(pool).for_practice()
        actor = Scripted(env)
        snapshot = player.play(actor, STARTS[4:5], saves=True).episodes[0].snapshots[1]
        snapshot.state["physics"][-1] = 1e12
        actor.plans[2][20] = np.nan
        rollout = player.play(actor, [STARTS[0], STARTS[2], Start(4, snapshot=snapshot)])
    assert [episode.start.seed for episode in rollout.faulty] == [2, 4]
    assert rollout.episodes[0].success


class Own(SO101Env):
    pass


@pytest.mark.parametrize(
    "make_env",
    [
        lambda: Own(str(TASK_FILES / "pick.yaml"), 8),
        lambda: gymnasium.wrappers.ClipAction(gymnasium.make("flowrl/SO101Pick-v0", image_size=8)),
    ],
)
def test_an_env_that_the_user_has_changed_practises_as_it_is(make_env):
    with open_pool(make_env=make_env)[0] as pool:
        assert Player(pool).for_practice().simulation is pool
