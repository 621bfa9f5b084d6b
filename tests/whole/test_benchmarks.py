"""A benchmark means something only while its sides do what it says. Nothing here is timed."""

import json
import sys
from pathlib import Path

import pytest
import torch

import gpu_report
import practice
import time_to_success
from support.processes import run_benchmark_sides, start_process


@pytest.mark.slow
def test_the_reference_and_flowrl_make_as_many_decisions_and_the_same_gradient():
    # The reference forks its envs, which is not safe in a process that has drawn before.
    process = start_process(run_benchmark_sides, "sides.json")
    process.join()
    figures = json.loads(Path("sides.json").read_text())
    assert figures["decisions"] == [6, 6]
    assert figures["gradient_error"] == pytest.approx(0, abs=1e-3)


@pytest.mark.slow
def test_the_race_counts_only_trainings_looks_and_its_reference_is_plain(monkeypatch):
    from lerobot.policies.smolvla.modeling_smolvla import VLAFlowMatching

    from flowrl.envs.so101.env import SO101Env

    calls, denoise, observe = [], VLAFlowMatching.denoise_step, SO101Env._observation
    monkeypatch.setattr(VLAFlowMatching, "denoise_step", lambda *a, **k: calls.append("stock") or denoise(*a, **k))
    monkeypatch.setattr(SO101Env, "_observation", lambda env, render: calls.append(render) or observe(env, render))
    settings, counts = ["train.iterations=1", "train.episodes=2", "env.batch=2", "noise.calibration_episodes=2"], {}
    for method in ("ppo", "reference"):
        calls.clear()
        row = time_to_success.race(method, settings, target=101, starts=3, budget=100, folder=Path(method))
        assert (row["arrived"], len(row["curve"])) == (False, 2)
        assert row["episodes"] in (2 + 2, 2 + 5 * 2)  # the calibration stops at once if nothing succeeds
        assert 3 <= row["looks"] / row["episodes"] <= 7  # an episode has at most 112 steps, in chunks of 16
        counts[method] = calls.count("stock"), calls.count(True)
    assert counts["reference"][0] >= counts["ppo"][0] + 3 * 5
    assert counts["reference"][1] > counts["ppo"][1] + 100


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "brief"),
    [
        ("reference", "noise.calibration_episodes=2"),
        ("coach", "algo.practice_episodes=8 algo.practice_rounds=1 algo.teach_steps=2"),
    ],
)
def test_a_race_that_was_stopped_ends_as_one_that_was_not(method, brief):
    settings = ["train.iterations=2", "train.episodes=6", "env.batch=6", *brief.split()]

    def race(folder, budget):
        row = time_to_success.race(method, settings, target=101, starts=2, budget=budget, folder=Path(folder))
        return row["curve"], torch.load(Path(folder, "racer.pt"))["weights"]

    first, weights_at_first = race("stopped", budget=1e-6)
    resumed, weights = race("stopped", budget=1e6)
    whole, expected = race("whole", budget=1e6)
    assert (len(first), resumed[:2]) == (2, first)
    assert [(point["looks"], point["episodes"]) for point in resumed] == [(p["looks"], p["episodes"]) for p in whole]
    assert all(weights[name].equal(expected[name]) for name in expected)
    assert not all(weights[name].equal(weights_at_first[name]) for name in expected)


def test_the_practice_benchmark_counts_the_sizing_of_the_noise_and_not_its_own_tests(monkeypatch):
    monkeypatch.setattr(practice, "MOST_ROUNDS", 1)
    monkeypatch.setattr(practice.WatchedPractice, "test_episodes", 3)
    found = practice.measure(["train.episodes=6", "env.batch=6", "algo.practice_episodes=8"])
    assert found["episodes"] in (2 * 8 + 8, 3 * 8 + 8, 4 * 8 + 8)
    assert found["practice_share_of_physics"] > 0
    assert 0 < found["learning_seconds"] < found["seconds"]


def test_a_reference_that_never_arrives_gives_a_lower_bound_and_a_method_that_does_not_is_never_best():
    def row(seconds, arrived):
        return {"cpu_seconds": seconds, "looks": 10 * seconds, "arrived": arrived}

    found = time_to_success.speedups({"coach": row(5, False), "ppo": row(50, True), "reference": row(200, False)})
    assert found == {"time_to_success": 4, "looks_to_success": 4, "is_lower_bound": True, "best": "ppo"}
    assert time_to_success.speedups({"coach": row(5, False), "reference": row(9, True)}) == {"time_to_success": None}


@pytest.mark.parametrize(
    ("program", "seconds", "fault"),
    [("raise MemoryError('full')", 60, "ended with code 1"), ("import time; time.sleep(600)", 0.2, "stopped")],
)
def test_the_gpu_report_survives_a_part_that_fails_or_hangs(tmp_path, program, seconds, fault):
    outcome = gpu_report.run_part([sys.executable, "-c", program], tmp_path, seconds)
    assert not outcome["passed"]
    assert fault in outcome["fault"]
    assert ("MemoryError" in outcome["log"]) == ("MemoryError" in program)
