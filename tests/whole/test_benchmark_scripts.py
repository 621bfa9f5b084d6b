"""Every benchmark script, from its first command to its JSON, at a tiny size. CI runs them with `-m slow`."""

import functools
import json
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest

import fair_start
import from_recordings
import hidden_desk
import on_the_arm
import run
import runner
from flowrl.starter.model import small_smolvla, write_backbone
from support.commands import run_command
from support.processes import forked

ROOT = Path(__file__).parents[2]
TINY = {
    "classifier": ["episodes=12", "test_episodes=2", "steps=1"],
    "demos": ["episodes=1"],
    "starter": ["episodes=1", "expert_steps=1"],
    "train": ["train.iterations=1", "train.episodes=2", "env.batch=2", "eval.episodes=1", "eval.validation_episodes=0"],
    "env=metaworld": ["env.max_steps=80"],
    "train.iterations=8": ["train.keep_episodes=2"],
    "algo=offline": ["algo.teach_steps=1", "algo.stride=40"],
    "algo=coach": ["algo.practice_rounds=1", "algo.practice_episodes=2", "algo.teach_steps=1"],
    "preset=full_size": ["noise.calibrate=false"],
    "eval": ["eval.episodes=2", "env.batch=2"],
    "recipe=full_size": ["vlm=vlm", "vlm_layers=2", "image_size=64"],
    "recipe=real": ["vlm=vlm", "vlm_layers=2", "image_size=64", "expert_width=0.5"],
}

BRIEF = "train.iterations=1 train.episodes=6 env.batch=6"
CASES = {  # the flags, and where the result has the costs of a run, which are its own and no other's
    "recipes": ("--recipe=classifier", "cost"),
    "full_size": ("--episodes=2 --clone=users --rtc", "coach"),
    "pick": ("--moved", "coach"),
    "pick_real": ("--episodes=2", "cost"),
    "lora": ("--episodes=2", "lora"),
    "deployment": ("", "after/cost"),
    "own_task": ("", "coach"),
    "colors": ("", "coach"),
    "other_world": ("--episodes=2", ""),
    "outside_task": ("--task=reach-v3 --episodes=2 --other-episodes=2", "ppo"),
    "real_ppo": ("--task=reach-v3 --episodes=2", "cost"),
    "suite": ("--env=so101 --tasks=so101_pick --keep=so101_push", "coach"),
}
MEASUREMENTS = {  # the flags, and a key of the result
    "commands": ("--cases start-up --factors 1", "cases"),
    "drawing": ("--episodes=1 --task=reach-v3", "speedup"),
    "practice": (f"{BRIEF} algo.practice_episodes=8 --seeds 0 --test-episodes=1", "physics_steps"),
    "precision": ("--device=cpu", "errors"),
    "robometer": ("--size=tiny --device=cpu", "load the export"),
    "scaling": ("--iterations=2 --episodes=1", "10 episodes"),
    "throughput": ("--size=starter_brief --rounds=1 --device=cpu", "speedup"),
    "time_to_success": (f"{BRIEF} noise.calibration_episodes=2 --starts=2 --methods reference", "speedup"),
}
# CI runs the report itself, `test_docs.py` the tables, and `test_libero.py` what needs LIBERO.
ELSEWHERE = {"gpu_report", "gpu_parts", "tables", "libero_step"}


def in_this_process(command, stdout, **_):
    """In place of `subprocess.run`, which would import torch anew for each command."""
    words = shlex.split(command)
    with patch.object(sys, "stdout", stdout):
        if "-m" in words:
            module, *settings = words[words.index("-m") + 1 :]
            name = module.removeprefix("flowrl.")
            tiny = [setting for word in (name, *settings) for setting in TINY.get(word, [])]
            return SimpleNamespace(returncode=run_command(name, [*settings, *tiny]))
        from lerobot.scripts.lerobot_eval import main

        flags = [word for word in words if word.startswith("--")]
        with patch.object(sys, "argv", ["lerobot-eval", *flags, "--eval.n_episodes=2", "--eval.batch_size=2"]):
            main()
    return SimpleNamespace(returncode=0)


@pytest.fixture
def result_of(monkeypatch):
    def result(case, flags=""):
        runner.run(run.CASES[case], ["--json=result.json", "--dir=work", "--threads=1", *flags.split()])
        return json.loads(Path("result.json").read_text())

    monkeypatch.setattr(runner, "subprocess", SimpleNamespace(run=in_this_process, STDOUT=None))
    monkeypatch.setattr(runner, "provenance", dict)
    monkeypatch.setattr(fair_start, "FAIR", (0, 1))
    monkeypatch.setattr(from_recordings, "RECORDINGS", 4)
    small = {"meshes": None, "image_size": [96, 128]}
    monkeypatch.setattr(from_recordings, "draw_desk", lambda *given: hidden_desk.draw_desk(*given) | small)
    return result


@pytest.fixture
def small_vlm(tmp_path):
    write_backbone(tmp_path / "vlm")
    small_smolvla(tmp_path / "vlm").model.vlm_with_expert.vlm.save_pretrained(tmp_path / "vlm")


def test_no_script_is_left_out():
    scripts = {file.stem for file in ROOT.glob("benchmarks/*.py") if '"__main__"' in file.read_text()}
    assert scripts == {
        "run",
        "recipes",
        "full_size",
        "from_recordings",
        "on_the_arm",
        "measure_the_arm",
        *MEASUREMENTS,
        *ELSEWHERE,
    }
    apart = {
        "from_recordings",
        "fewer_passes",
        "more_demonstrations",
        "on_the_arm",
        "second_task",
        "attempts_in_the_twin",
        "through_lerobot_rollout",
        "twins",
    }
    assert run.CASES.keys() == {*CASES, *apart}


def test_a_finished_stage_is_reused_only_for_the_same_settings(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(runner, "subprocess", SimpleNamespace(run=in_this_process, STDOUT=None))
    for threads in (1, 2):
        runner.Bench(tmp_path, threads).success("test", "eval.videos=0", "eval.first_seed=7")
    assert capsys.readouterr().out.count("flowrl.eval") == 1
    with pytest.raises(SystemExit, match=r"first_seed=7, not .*first_seed=8\. Choose another --dir"):
        runner.Bench(tmp_path, 1).success("test", "eval.videos=0", "eval.first_seed=8")


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_a_case_reports_what_one_of_its_runs_cost(case, small_vlm, result_of):
    flags, place = CASES[case]
    spent = functools.reduce(dict.get, filter(None, place.split("/")), result_of(case, flags))
    runs = [runner.summary_of(file.parent) for file in Path("work").glob("*/summary.json")]
    kept = 2 * (case == "suite")  # episodes of the task that is not trained
    assert (2 + kept, spent["wall_seconds"]) in [(each["train_episodes"], each["wall_seconds"]) for each in runs]


@pytest.mark.slow
def test_the_run_from_recordings_is_set_beside_two_others_with_smaller_budgets(result_of):
    desk = "--episodes=1 --tidy --seed=1"
    spent = result_of("from_recordings", f"{desk} --tolerance=0.05")["cost"]
    budgets = result_of("fewer_passes", desk)["budgets"]
    runs = [runner.summary_of(Path("work", name)) for name in ("run", "run_half", "run_quarter")]
    assert (runs[0]["train_episodes"], runs[0]["wall_seconds"]) == (2, spent["wall_seconds"])
    assert [each["wall_seconds"] for each in budgets] == [each["wall_seconds"] for each in runs]


@pytest.mark.slow
def test_the_rounds_and_the_extra_demonstrations_get_the_same_time_on_the_arm(result_of, monkeypatch):
    for name, value in {"RECORDINGS": 2, "ATTEMPTS": 2, "ROUNDS": 1}.items():
        monkeypatch.setattr(on_the_arm, name, value)
    monkeypatch.setattr(on_the_arm, "draw_desk", lambda *given: hidden_desk.draw_desk(*given) | {"meshes": None})
    minutes = result_of("on_the_arm", "--episodes=1")["minutes_on_the_arm"]
    assert 0 < 0.8 * minutes["attempts"] < minutes["more_demonstrations"] < minutes["attempts"] + 0.25


def test_the_second_task_has_the_first_ones_scene_and_is_solved_only_by_its_own_demonstration(tmp_path):
    first = hidden_desk.draw_desk(1, tmp_path) | {"meshes": None}
    envs = [on_the_arm.SO101Env(**world) for world in (first, hidden_desk.add_a_second_task(first))]
    for shown in envs:
        shown.reset(seed=0)
        person = hidden_desk.Person(shown, first, np.random.default_rng(0))
        shown.render_on_step = False
        person.do_the_task()
        for env in envs:
            env.reset(seed=0)
            assert any(success for _, success, _ in env.play(person.actions)) == (env is shown)
    assert envs[0].task_description != envs[1].task_description


@pytest.mark.slow
def test_a_clone_is_set_beside_itself_with_zero_noise(result_of):
    result = result_of("more_demonstrations")
    assert result["clone"]["jerk"] != result["zero_noise"]["jerk"]


@pytest.mark.slow
@pytest.mark.parametrize("script", MEASUREMENTS)
def test_a_measurement(script, tmp_path):
    flags, key = MEASUREMENTS[script]
    forked(f"python {shlex.quote(str(ROOT / 'benchmarks' / script))}.py {flags} --json=result.json", tmp_path / "out")
    assert json.loads((tmp_path / "out/result.json").read_text())[key]
