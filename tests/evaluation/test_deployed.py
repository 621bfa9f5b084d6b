import json

import numpy as np
import pytest
from lerobot.inference.factory import RTCInferenceConfig

from flowrl.adapters.stock import StockPolicy
from flowrl.base.errors import FlowRLError
from flowrl.evaluation.deployed import deployed_actor
from flowrl.evaluation.scoring import evaluate
from flowrl.evaluation.settings import DeploymentConfig
from flowrl.rollout.player import Player
from flowrl.simulation.pool import EnvPool
from support.commands import run_command
from support.toy import toy


def play(adapter, **deployment):
    """An episode that lasts, and each whole chunk that the policy made in it. The toy's policy runs 4 of its 6."""
    stock, made = StockPolicy.of(adapter), []
    whole_chunks = stock.whole_chunks
    stock.whole_chunks = lambda *given: made.append(whole_chunks(*given)) or made[-1]
    with EnvPool(toy(), slots=1) as pool:
        for seed in range(20):
            made.clear()
            actor = deployed_actor(stock, adapter, DeploymentConfig(**deployment))
            (episode,) = evaluate(Player(pool), actor, [seed]).episodes
            if episode.steps == 10:
                return np.concatenate(episode.actions), [actions[0] for _, actions in made]
    raise AssertionError


def test_the_old_chunk_goes_on_while_the_new_one_is_made(adapter):
    played, (first, second, third) = play(adapter, delay=1)
    np.testing.assert_array_equal(played, [*first[:5], *second[1:5], third[1]])
    played, (first, second, *_) = play(adapter, delay=3)
    np.testing.assert_array_equal(played[:9], [*first, *second[3:]])
    with pytest.raises(FlowRLError, match="at most 3"):
        play(adapter, delay=4)


def test_real_time_chunking_makes_each_chunk_continue_the_last(adapter):
    def jump(**deployment):
        _, (first, second, _) = play(adapter, delay=2, queue_threshold=2, rtc_horizon=2, **deployment)
        return np.abs(first[4:] - second[:2]).mean()

    assert jump(rtc=True) < jump() / 2


def test_real_time_chunking_asks_again_when_lerobot_would(adapter):
    """That is once `queue_threshold` actions are left, and no request is open."""
    assert DeploymentConfig().queue_threshold == RTCInferenceConfig().queue_threshold
    assert DeploymentConfig().rtc_horizon == RTCInferenceConfig().rtc.execution_horizon
    played, (first, second, third, _) = play(adapter, delay=1, rtc=True, queue_threshold=3)
    np.testing.assert_array_equal(played, [*first[:4], *second[1:4], *third[1:4]])
    played, (first, second, *_) = play(adapter, delay=2, rtc=True)
    np.testing.assert_array_equal(played[:6], [*first[:4], *second[2:4]])


@pytest.mark.slow
def test_the_robustness_report_has_each_disturbance_before_and_after(tmp_path):
    settings = ["baseline=starter", "episodes=1", "env.workers=0", "ranges.camera_angle=45", "ranges.joint_offsets=30"]
    assert run_command("robustness", [*settings, "eval.first_seed=1001", "dir=out"]) == 0
    success = json.loads((tmp_path / "out/robustness.json").read_text())["success"]
    assert len(success) == 11
    assert all(rates["before"] == rates["after"] for rates in success.values())
    assert success["all of these"]["after"]["successes"] == 0 < sum(r["after"]["successes"] for r in success.values())
    assert (tmp_path / "out/robustness.png").stat().st_size


@pytest.mark.parametrize(
    ("setting", "cause"), [("inference_delay=10", "at most 8"), ("ranges.mass=2", "randomize.mass")]
)
def test_robustness_refuses_before_its_first_evaluation(refused, monkeypatch, setting, cause):
    monkeypatch.delattr("flowrl.rollout.player.Player.play")
    assert cause in refused("robustness", "env.workers=0", setting)
