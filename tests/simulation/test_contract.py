"""One contract with an env, whichever way it is given."""

import functools
from dataclasses import dataclass

import gymnasium
import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lerobot.envs import EnvConfig

from flowrl import api
from flowrl.base.errors import FlowRLError
from flowrl.config import build
from flowrl.envs.gym.settings import GymConfig
from flowrl.envs.lerobot.settings import LeRobotConfig
from flowrl.envs.lerobot_configs import MappedEnvConfig
from flowrl.rollout.player import Player
from flowrl.rollout.records import Start
from flowrl.simulation.pool import EnvPool
from support.commands import run_command, toy_arguments
from support.habits import HARMLESS
from support.processes import start_process, wait_for
from support.toy import Gusty

ID = "support.habits:Habits-v0"
KINDS = ("factory", "gym", "lerobot")


@EnvConfig.register_subclass("habits")
@dataclass
class ThroughLeRobot(MappedEnvConfig):
    pass


def pool_of(kind, habits, **options):
    options, kwargs = {"batch": 3, "workers": 0} | options, {"habits": list(habits)}
    if kind == "lerobot":
        return build.pool(
            LeRobotConfig(type="habits", options={"mapping": {"gym_id": ID, "kwargs": kwargs}}, **options)
        )
    factory = functools.partial(gymnasium.make, ID, **kwargs) if kind == "factory" else None
    return build.pool(GymConfig(id=ID, kwargs=kwargs, **options), factory)


class Reflex:
    """Its actions depend on the picture and the state, so any misreading of them shows."""

    observes, threads = True, 1

    def act(self, observations):
        shade = observations.seen["observation.images.top"].mean((1, 2, 3)) / 255
        push = shade - 0.3 + 0.2 * observations.seen["observation.state"][:, 2]
        return np.tile(push[:, None, None], (1, 4, 2)).astype(np.float32)


class Scripted:
    observes, threads = False, 1

    def __init__(self, pushes):
        self._chunk = np.repeat(np.float32(pushes)[:, None], 2, axis=1)

    def act(self, observations):
        return np.stack([self._chunk] * len(observations.episodes))


def played(kind, habits, **options):
    with pool_of(kind, habits, **options) as pool:
        rollout = Player(pool).play(Reflex(), [Start(seed) for seed in range(8)])
        assert not pool.spec.warnings
    return [(e.success, e.env_rewards, np.concatenate(e.actions).tolist()) for e in rollout.episodes]


@settings(max_examples=60)
@given(st.sampled_from(KINDS), st.sets(st.sampled_from(HARMLESS)))
def test_harmless_habits_give_the_plain_envs_episodes(kind, habits):
    plain = played("factory", [])
    assert 0 < sum(success for success, *_ in plain) < 8
    assert played(kind, habits) == plain


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("habit", "warning"),
    [
        ("unseeded", "gives other initial states"),
        ("fixed start", "the same initial state"),
        ("solved", "from the start"),
        ("nan", "NaN"),
    ],
)
def test_a_habit_that_makes_figures_mislead_is_named(kind, habit, warning):
    with pool_of(kind, [habit]) as pool:
        (said,) = pool.spec.warnings
        assert warning in said
        assert habit != "nan" or Player(pool).play(Reflex(), [Start(0)]).success == 0


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("habit", "message"), [("graded", "true or false"), ("floats to 255", "floats from 0 to 1")])
def test_an_ambiguous_value_is_refused(kind, habit, message):
    with pytest.raises(FlowRLError, match=message):
        pool_of(kind, [habit])


def test_the_named_success_key_is_the_only_one_that_counts():
    assert played("gym", ["two keys"], success="solved") == played("gym", [])
    with pytest.raises(FlowRLError, match=r"solvd.*\['is_success', 'solved'\]"):
        pool_of("gym", ["two keys"], success="solvd")


def test_lerobots_wrapper_hides_neither_bounds_nor_a_missing_success_key():
    mapping = {"gym_id": "support.toy:Toy-v0", "kwargs": {"success_key": "solved"}}
    with build.pool(LeRobotConfig(type="habits", options={"mapping": mapping}, workers=0)) as pool:
        assert (pool.spec.action_high.tolist(), pool.spec.info_keys) == ([3, 3], ("solved",))


@pytest.mark.parametrize("kind", KINDS)
def test_success_can_be_asked_to_hold_at_the_end(kind):
    there_and_back, there = Scripted([3] * 3 + [-3] * 7), Scripted([3] * 10)
    for at_end, expected in ((False, [1, 1]), (True, [0, 1])):
        with pool_of(kind, [], success_at_end=at_end) as pool:
            assert [Player(pool).play(actor, [Start(0)]).success for actor in (there_and_back, there)] == expected


@pytest.mark.parametrize("habits", [[], ["ends on success"]])
def test_under_a_dense_reward_succeeding_forfeits_nothing(habits):
    with pool_of("gym", habits) as pool:
        player = Player(pool, dense=True)
        won, lost = (player.play(Scripted([push] * 4), [Start(0)], rewarded=True).episodes[0] for push in (3, -3))
    assert (won.success, lost.success, sum(won.env_rewards), sum(lost.env_rewards)) == (True, False, 5, 5)


def test_a_wrapper_that_changes_the_pictures_is_not_bypassed():
    class Blindfold(gymnasium.Wrapper):
        def step(self, action):
            observation, *rest = self.env.step(action)
            return observation | {"pixels": {name: 0 * image for name, image in observation["pixels"].items()}}, *rest

    class Still(Scripted):
        observes, brightness = True, ()

        def act(self, observations):
            self.brightness += (observations.seen["observation.images.front"].max(),)
            return np.repeat(observations.seen["observation.state"][:, None], 2, axis=1)

    with EnvPool(lambda: Blindfold(gymnasium.make("flowrl/SO101Pick-v0", max_episode_steps=4)), 1) as pool:
        Player(pool).play(actor := Still([]), [Start(0)])
    assert actor.brightness[0] > 0 == actor.brightness[1]


def test_two_gymnasium_simulators_in_one_process_each_draw_their_own_scene():
    def make(name):
        options = {"cameras": {"top": "render"}, "state": ["observation"], "kwargs": {"width": 48, "height": 48}}
        return gymnasium.make("flowrl/Mapped-v0", gym_id=name, disable_env_checker=True, **options)

    with make("InvertedPendulum-v5") as first:
        alone = first.reset(seed=0)[0]["pixels"]["top"]
        with make("Reacher-v5"):
            assert np.array_equal(first.reset(seed=0)[0]["pixels"]["top"], alone)


def test_a_film_is_bounded_however_long_and_large_the_episode():
    with EnvPool(lambda: gymnasium.make("support.toy:Toy-v0", size=900, max_episode_steps=1000), 1) as pool:
        actor = Scripted([0] * 500)
        (episode,) = Player(pool).play(actor, [Start(0, film=True)]).episodes
    assert (len(episode.film), episode.film[0].shape) == (201, (300, 300, 3))


def test_images_that_would_fill_the_memory_are_refused():
    with pytest.raises(FlowRLError, match=r"Lower env\.batch"):
        EnvPool(lambda: gymnasium.make("support.toy:Toy-v0", size=1000), slots=10**6)


@pytest.mark.slow
@pytest.mark.parametrize("killed", ["the run", "a worker"])
def test_an_envs_own_processes_do_not_outlive_it(tiny, tmp_path, killed):
    (children := tmp_path / "children").mkdir()
    settings = (f"env.id={ID}", f"env.kwargs.child={children}", "env.workers=1", "env.batch=1", "train.iterations=9999")
    run = start_process(run_command, "train", toy_arguments(tiny, "run", *settings))
    child = psutil.Process(int(wait_for(lambda: list(children.iterdir()))[0].name))
    (run if killed == "the run" else child.parent()).kill()
    try:
        wait_for(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE, seconds=30)
    except psutil.NoSuchProcess:
        pass
    finally:
        run.kill()


def test_an_env_that_the_script_registers_runs_in_workers_and_its_global_generators_follow_the_seed(tiny):
    gymnasium.register("me/Gusty-v0", Gusty, max_episode_steps=10, disable_env_checker=True)
    short = toy_arguments(tiny, "run", "env.id=me/Gusty-v0", "train.iterations=0", "eval.episodes=12")
    here, in_workers = (api.train(api.settings(*short, f"env.workers={n}", f"run.dir={n}")) for n in (0, 2))
    assert here.baseline == in_workers.baseline
