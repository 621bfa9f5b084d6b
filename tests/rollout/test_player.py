import os

import gymnasium
import numpy as np
import psutil
import pytest

from flowrl.base import seeds
from flowrl.base.errors import FlowRLError
from flowrl.envs.so101.env import SO101Env
from flowrl.evaluation.scoring import evaluate
from flowrl.evaluation.settings import ScoringConfig
from flowrl.rollout.actors import FlowActor
from flowrl.rollout.player import Player
from flowrl.rollout.records import Start
from flowrl.rollout.settings import MemoryConfig
from flowrl.simulation.pool import EnvPool
from support.models import flow, load
from support.rollouts import explore
from support.toy import toy


def actions(rollout):
    return [np.concatenate(episode.actions).tolist() for episode in rollout.episodes]


def test_episodes_do_not_depend_on_the_number_of_workers(adapter):
    policy = flow(adapter)
    local, *others = (explore(policy, 11, workers=workers) for workers in (0, 1, 3))
    assert 0 < sum(episode.success for episode in local.episodes) < 11
    for other in others:
        assert actions(other) == actions(local)
        assert other.chain.draw.equal(local.chain.draw)


def test_a_worker_gives_way_to_the_trainer_and_does_not_get_its_ctrl_c():
    before = set(psutil.Process().children())
    with EnvPool(toy(), slots=1, workers=1):
        (worker,) = set(psutil.Process().children()) - before
        assert worker.nice() == min(os.nice(0) + 5, 19)
        assert os.getsid(worker.pid) == os.getsid(0)
        assert os.getpgid(worker.pid) != os.getpgid(0)


def test_episodes_follow_their_seeds_at_any_batch_size(adapter):
    one, many = (explore(flow(adapter), 5, slots=slots) for slots in (1, 8))
    for a, b in zip(actions(one), actions(many), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-4)


def test_an_episode_ends_inside_a_chunk_at_success_or_the_limit(adapter):
    for episode in explore(flow(adapter), 12).episodes:
        assert episode.success or episode.executed == [4, 4, 2]
        assert episode.env_rewards == [steps / 2 for steps in episode.executed]
        assert [record.state[-1] for record in episode.records] == pytest.approx([0, 0.4, 0.8][: len(episode.records)])


def test_cameras_are_drawn_only_when_the_policy_looks(monkeypatch):
    with EnvPool(lambda: gymnasium.make("flowrl/SO101Pick-v0", disable_env_checker=True), slots=1) as pool:
        actor, looks, draw = FlowActor(flow(load(None))), [], SO101Env._render
        monkeypatch.setattr(SO101Env, "_render", lambda *arguments: looks.append(1) or draw(*arguments))
        (episode,) = evaluate(Player(pool), actor, [0]).episodes
    assert len(looks) == len(episode.executed) < episode.steps / 8


@pytest.mark.parametrize("options", [{}, {"gym_id": "flowrl/SO101Pick-v0"}], ids=["our env", "through env=gym"])
def test_an_actor_that_does_not_look_gets_fresh_state_and_no_picture(monkeypatch, options):
    class Blind:
        observes, threads, seen = False, 1, ()

        def act(self, observations):
            self.seen += (observations,)
            return np.repeat(observations.seen["observation.state"][:, None] + 2, 28, axis=1)

    with EnvPool(
        lambda: gymnasium.make("flowrl/Mapped-v0" if options else "flowrl/SO101Pick-v0", **options), 1
    ) as pool:
        if not options:
            monkeypatch.delattr(SO101Env, "_render")
        player, actor = Player(pool), Blind()
        player.play(actor, [Start(0)])
    first, second, *_ = actor.seen
    assert list(first.seen) == ["observation.state"]
    assert second.seen["observation.state"][0, 0] == pytest.approx(first.seen["observation.state"][0, 0] + 2, abs=0.2)
    assert first.privileged.shape == (1, pool.spec.privileged_size) == (1, 17)
    assert (player.tally.rendered, player.tally.physics_only) == (0, 1)


def test_training_starts_are_apart_from_all_others():
    drawn = [seeds.training_starts(seed, iteration, 500) for seed in range(3) for iteration in range(3)]
    assert min(map(min, drawn)) > max(seeds.TEST[-1], seeds.VALIDATION[-1], seeds.DEMONSTRATION[-1])
    assert len({start for starts in drawn for start in starts}) == 4500
    with pytest.raises(FlowRLError, match=r"eval\.first_seed"):
        ScoringConfig(first_seed=seeds.VALIDATION.start)


def test_prefixes_spill_to_disk_unchanged(adapter):
    policy = flow(adapter)
    kept = explore(policy).prefixes
    budget = kept.bytes["ram"] / 3
    spilled = explore(policy, memory=MemoryConfig(ram_gb=budget / 1e9)).prefixes
    assert 0 < spilled.bytes["ram"] <= budget < spilled.bytes["disk"]
    rows = np.random.default_rng(0).permutation(len(kept)).tolist()
    for a, b in zip(kept.gather(rows).tensors().values(), spilled.gather(rows).tensors().values(), strict=True):
        assert a.equal(b)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "report"), [("raise", "KeyError: 'the toy broke'"), ("die", "exit code 7"), ("hang", "hung")]
)
def test_a_failed_worker_is_reported_and_replaced_without_a_trace(adapter, tmp_path, monkeypatch, fault, report):
    policy, warnings = flow(adapter), []
    monkeypatch.setattr(
        "flowrl.simulation.pool.log.warning", lambda message, *values: warnings.append(message % values)
    )
    failing = toy(fault=fault, every=7, once=str(tmp_path / "struck"))
    rollout = explore(policy, 11, make_env=failing, workers=2, timeout=5)
    assert report in warnings[0]
    assert actions(rollout) == actions(explore(policy, 11))


def test_restarts_are_bounded_and_leave_no_process(adapter):
    before = set(psutil.Process().children())
    with pytest.raises(FlowRLError, match=r"(?s)max_restarts=2 is used up.*Traceback.*the toy broke"):
        explore(flow(adapter), make_env=toy(fault="raise"), workers=1, max_restarts=2)
    assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize("fault", ["nan_state", "nan_reward"])
def test_episodes_with_a_nan_are_set_aside(adapter, fault):
    rollout = explore(flow(adapter), 8, make_env=toy(fault=fault, every=2))
    assert rollout.faulty
    assert all(episode.start.seed % 2 == 0 and "NaN" in episode.fault for episode in rollout.faulty)
    assert len(rollout.episodes) + len(rollout.faulty) == 8
    assert all(
        np.isfinite([record.features for record in episode.records]).all() and np.isfinite(episode.env_rewards).all()
        for episode in rollout.episodes
    )
