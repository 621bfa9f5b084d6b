import os

import gymnasium
import numpy as np
import psutil
import pytest

import support
from flowrl import seeds
from flowrl.envs.so101.env import SO101Env
from flowrl.errors import FlowRLError
from flowrl.evaluation import EvalConfig, evaluate
from flowrl.rollout.collector import Collector
from flowrl.rollout.pool import EnvPool
from flowrl.rollout.store import MemoryConfig


def actions(rollout):
    return [np.concatenate(episode.actions).tolist() for episode in rollout.episodes]


def test_episodes_do_not_depend_on_the_number_of_workers(adapter):
    policy = support.flow(adapter)
    local, *others = (support.explore(policy, 11, workers=workers) for workers in (0, 1, 3))
    assert 0 < sum(episode.success for episode in local.episodes) < 11
    for other in others:
        assert actions(other) == actions(local)
        assert other.chain.draw.equal(local.chain.draw)


def test_a_worker_gives_way_to_the_trainer_and_does_not_get_its_ctrl_c():
    before = set(psutil.Process().children())
    with EnvPool(support.toy(), slots=1, workers=1):
        (worker,) = set(psutil.Process().children()) - before
        assert worker.nice() == min(os.nice(0) + 5, 19)
        assert os.getsid(worker.pid) == os.getsid(0)
        assert os.getpgid(worker.pid) != os.getpgid(0)


def test_episodes_follow_their_seeds_at_any_batch_size(adapter):
    one, many = (support.explore(support.flow(adapter), 5, slots=slots) for slots in (1, 8))
    for a, b in zip(actions(one), actions(many), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-4)


def test_an_episode_ends_inside_a_chunk_at_success_or_the_limit(adapter):
    for episode in support.explore(support.flow(adapter), 12).episodes:
        assert episode.success or episode.executed == [4, 4, 2]
        assert episode.env_rewards == [steps / 2 for steps in episode.executed]
        assert [features[-1] for features in episode.observed] == pytest.approx([0, 0.4, 0.8][: len(episode.rows)])


def test_cameras_are_drawn_only_when_the_policy_looks(monkeypatch):
    with EnvPool(lambda: gymnasium.make("flowrl/SO101Pick-v0", disable_env_checker=True), slots=1) as pool:
        collector, looks, observe = Collector(support.flow(support.load(None)), pool), [], SO101Env.observe
        monkeypatch.setattr(SO101Env, "observe", lambda env: looks.append(1) or observe(env))
        (episode,) = evaluate(collector, [0]).episodes
    assert len(looks) == len(episode.executed) < episode.steps / 8


def test_training_starts_are_apart_from_all_others():
    drawn = [seeds.training_starts(seed, iteration, 500) for seed in range(3) for iteration in range(3)]
    assert min(map(min, drawn)) > max(seeds.TEST[-1], seeds.VALIDATION[-1], seeds.DEMONSTRATION[-1])
    assert len({start for starts in drawn for start in starts}) == 4500
    with pytest.raises(FlowRLError, match=r"eval\.first_seed"):
        EvalConfig(first_seed=seeds.VALIDATION.start)


def test_prefixes_spill_to_disk_unchanged(adapter):
    policy = support.flow(adapter)
    kept = support.explore(policy).prefixes
    budget = kept.bytes["ram"] / 3
    spilled = support.explore(policy, memory=MemoryConfig(ram_gb=budget / 1e9)).prefixes
    assert 0 < spilled.bytes["ram"] <= budget < spilled.bytes["disk"]
    rows = np.random.default_rng(0).permutation(len(kept)).tolist()
    for a, b in zip(kept.gather(rows).tensors().values(), spilled.gather(rows).tensors().values(), strict=True):
        assert a.equal(b)


@pytest.mark.parametrize(
    ("fault", "report"), [("raise", "KeyError: 'the toy broke'"), ("die", "exit code 7"), ("hang", "hung")]
)
def test_a_failed_worker_is_reported_and_replaced_without_a_trace(adapter, tmp_path, monkeypatch, fault, report):
    policy, warnings = support.flow(adapter), []
    monkeypatch.setattr("flowrl.rollout.pool.log.warning", lambda message, *values: warnings.append(message % values))
    failing = support.toy(fault=fault, every=7, once=str(tmp_path / "struck"))
    rollout = support.explore(policy, 11, make_env=failing, workers=2, timeout=5)
    assert report in warnings[0]
    assert actions(rollout) == actions(support.explore(policy, 11))


def test_restarts_are_bounded_and_leave_no_process(adapter):
    before = set(psutil.Process().children())
    with pytest.raises(FlowRLError, match=r"(?s)max_restarts=2 is used up.*Traceback.*the toy broke"):
        support.explore(support.flow(adapter), make_env=support.toy(fault="raise"), workers=1, max_restarts=2)
    assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize("fault", ["nan_state", "nan_reward"])
def test_episodes_with_a_nan_are_set_aside(adapter, fault):
    rollout = support.explore(support.flow(adapter), 8, make_env=support.toy(fault=fault, every=2))
    assert rollout.faulty
    assert all(episode.start.seed % 2 == 0 and "NaN" in episode.fault for episode in rollout.faulty)
    assert len(rollout.episodes) + len(rollout.faulty) == 8
    assert all(
        np.isfinite(episode.observed).all() and np.isfinite(episode.env_rewards).all() for episode in rollout.episodes
    )
