"""No run ends worse unnoticed, and none is recommended without evidence."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from flowrl.algorithms.policy_gradient.algorithm import PolicyGradient
from flowrl.base.rates import Change, paired_test
from flowrl.reports.summary import Summary
from support.commands import IMITATE, run_command, toy_arguments, train
from support.models import save_smolvla, unit_stats

SETTINGS = ("train.iterations=2", "eval.every=1", "eval.episodes=40", "eval.videos=0", "env.batch=40")


@pytest.fixture
def push(monkeypatch):
    """Has each iteration shift the toy's first action by the given amount. Returns the step scales that they got."""

    def install(*amounts):
        def learn(algorithm, rollout, iteration):
            algorithm.learner.policy.adapter.policy.model.action_out_proj.bias.data[0] -= amounts[iteration.number]
            scales.append(iteration.step_scale)
            return {}

        scales = []
        monkeypatch.setattr(PolicyGradient, "learn", learn)
        return scales

    return install


def test_a_clear_drop_goes_back_to_the_best_with_a_smaller_step(tiny, tmp_path, push, capsys):
    scales = push(3, -9, -9)
    summary = train(tiny, tmp_path / "run", *SETTINGS, "train.iterations=3", "eval.validation_episodes=30")
    assert (summary["fallbacks"], summary["best_iteration"], scales) == ([2, 3], 1, [1, 1, 0.5])
    assert summary["recommended"] == "last"
    assert run_command("diff", ["a=run/last", "b=run/best"]) == 0
    assert "Use last/" in capsys.readouterr().out


def test_a_collapse_that_validation_missed_fails_the_run(tiny, tmp_path, push, capsys):
    push(0, -9)
    assert run_command("train", toy_arguments(tiny, "run", *SETTINGS, "eval.validation_episodes=0")) == 1
    assert "WORSE than the initial policy" in capsys.readouterr().out
    assert json.loads((tmp_path / "run/summary.json").read_text())["recommended"] == "start"


def test_where_nothing_was_gained_it_says_so(tiny, tmp_path, push, capsys):
    push(-9, 0)
    summary = train(tiny, tmp_path / "run", *SETTINGS, "eval.validation_episodes=30")
    assert (summary["fallbacks"], summary["recommended"], summary["final"]) == ([1], "start", summary["baseline"])
    assert "No gain was shown" in capsys.readouterr().out


@pytest.mark.slow
def test_other_test_starts_on_resuming_get_a_baseline_of_their_own(tiny, tmp_path, push):
    push(3, 0)
    others = ("eval.first_seed=7000", "eval.episodes=9")
    train(tiny, tmp_path / "run", "train.iterations=1")
    resumed = train(tiny, tmp_path / "run", "train.iterations=2", "run.resume=true", *others)
    assert resumed["baseline"] == train(tiny, tmp_path / "fresh", "train.iterations=0", *others)["baseline"]


@pytest.mark.slow
def test_a_summary_is_of_the_test_starts_that_were_asked_for(tiny, tmp_path, push):
    push(3)
    first = train(tiny, tmp_path / "run", "train.iterations=1")
    other = train(tiny, tmp_path / "run", "train.iterations=1", "run.resume=true", "eval.first_seed=7000")
    again = train(tiny, tmp_path / "run", "train.iterations=1", "run.resume=true", "eval.first_seed=1000")
    assert again["baseline"] == first["baseline"] != other["baseline"]


@pytest.mark.slow
def test_best_stays_a_checkpoint_when_validation_is_turned_on_later(tiny, tmp_path, push):
    push(0, 0, 0)
    train(tiny, tmp_path / "run", "train.iterations=3", "eval.validation_episodes=0")
    train(tiny, tmp_path / "run", "train.iterations=3", "run.resume=true")
    assert (tmp_path / "run/best/model.safetensors").is_file()


def test_going_back_to_the_best_also_restores_the_optimiser_and_the_critic(tiny, tmp_path, monkeypatch):
    learn = PolicyGradient.learn

    def learn_and_collapse(algorithm, rollout, iteration):
        metrics = learn(algorithm, rollout, iteration)
        algorithm.learner.policy.adapter.policy.model.action_out_proj.bias.data[0] += (-3, 12)[iteration.number]
        return metrics

    monkeypatch.setattr(PolicyGradient, "learn", learn_and_collapse)
    summary = train(tiny, tmp_path / "run", *SETTINGS, "eval.validation_episodes=30")
    assert (summary["fallbacks"], summary["best_iteration"]) == ([2], 1)
    last, best = (torch.load(tmp_path / "run" / name / "rl_state.pt")["learner"] for name in ("last", "best"))
    assert last["estimator"]["fits"] == 1
    torch.testing.assert_close(last["optimizers"][0]["state"], best["optimizers"][0]["state"])


def test_one_more_success_than_zero_noise_is_no_gain_over_it(tiny, tmp_path):
    train(tiny, tmp_path / "run", "train.iterations=1", "eval.zero_noise=true")
    summary = Summary.read(tmp_path / "run")
    assert summary.over_zero_noise is not None

    def verdict(gained, lost):
        return str(replace(summary, change=Change(50, 0, 0.0), over_zero_noise=paired_test(gained, lost)))

    assert "zero noise alone does as well" in verdict([1] * 21 + [0] * 20, [0] * 21 + [1] * 20)
    assert "does as well" not in verdict([1] * 12, [0] * 12)


def test_exporting_a_run_that_gained_nothing_warns(tiny, tmp_path, push, capsys):
    push(0)
    train(tiny, tmp_path / "run", "train.iterations=1")
    assert run_command("export", ["policy.path=run", "dir=out"]) == 0
    assert "showed no gain" in capsys.readouterr().err


def policy_that_moves(folder, speed):
    stats = unit_stats() | {"action": {"mean": torch.full((2,), speed), "std": torch.full((2,), 0.1)}}
    return save_smolvla(folder, stats=stats)


def test_a_run_in_which_everything_succeeds_ends_early_with_a_video(tmp_path):
    summary = train(policy_that_moves(tmp_path / "start", 2.0), tmp_path / "run", "train.iterations=50")
    assert summary["iterations"] == 7
    assert "every episode succeeds" in summary["advice"]
    assert (tmp_path / "run/why_it_stopped.gif").is_file()


@pytest.mark.slow
@pytest.mark.parametrize(("setting", "code"), [("seed=0", 2), ("reward.dense=true", 0), ("train.stop_early=false", 0)])
def test_ppo_without_a_success_stops_unless_it_has_another_reward(tmp_path, setting, code):
    start = policy_that_moves(tmp_path / "start", -2.0)
    assert run_command("train", toy_arguments(start, "run", setting)) == code


@pytest.mark.parametrize(("free", "purpose"), [(1e4, "The checkpoints"), (5e7, "The observations to come")])
def test_a_full_disk_is_foreseen(tiny, refused, monkeypatch, free, purpose):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=free))
    budget = ("train.iterations=5000", "algo.keep_iterations=5000")
    assert purpose in refused("train", *toy_arguments(tiny, "run", *IMITATE, *budget))
