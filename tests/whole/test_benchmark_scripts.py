"""Every benchmark script, from its first command to its JSON, at a tiny size. CI runs them with `-m benchmark`."""

import importlib
import json
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import yaml

import commands
import fair_start
import from_recordings
from flowrl.starter.model import small_smolvla, write_backbone
from support.commands import run_command, stock

ROOT = Path(__file__).parents[2]
STACK = ROOT / "envs/so101/task_files/stack.yaml"
TINY = {
    "classifier": ["episodes=12", "test_episodes=2", "steps=1"],
    "demos": ["episodes=1"],
    "starter": ["episodes=1", "expert_steps=1"],
    "train": ["train.iterations=1", "train.episodes=2", "env.batch=2", "eval.episodes=1", "eval.validation_episodes=0"],
    "algo=coach": ["algo.practice_rounds=1", "algo.practice_episodes=2", "algo.teach_steps=1"],
    "eval": ["eval.episodes=2", "env.batch=2"],
    "recipe=full_size": ["vlm=vlm", "vlm_layers=2", "image_size=64"],
    "recipe=real": ["vlm=vlm", "vlm_layers=2", "image_size=64", "expert_width=0.5"],
}

BRIEF = "train.iterations=1 train.episodes=6 env.batch=6"
BY_TASK = [
    ("colors", [], ["red", "blue", "both"]),
    ("suite", ["--env=so101", "--tasks=so101_pick", "--keep=so101_push"], ["so101_pick", "so101_push"]),
]
BEFORE_AND_AFTER = {
    "from_recordings": ["--starts=1"],
    "full_size": ["--starts=2", "--clone=users", "--rtc"],
    "other_world": ["--starts=2"],
    "outside_task": ["--starts=2", "--other-starts=2", "--zero-noise", "--ceiling"],
    "own_task": [f"--task={STACK}"],
}
MEASUREMENTS = {  # the flags, and a key of the result
    "drawing": ("--episodes=1", "speedup"),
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
    def run(script, *flags):
        monkeypatch.setattr(commands, "subprocess", SimpleNamespace(run=in_this_process, STDOUT=None))
        monkeypatch.setattr(sys, "argv", [script, "--json=result.json", "--dir=work", "--threads=1", *flags])
        module = importlib.import_module(script)
        monkeypatch.setattr(module, "provenance", dict, raising=False)
        module.main()
        return json.loads(Path("result.json").read_text())

    monkeypatch.setattr(fair_start, "FAIR", (0, 1))
    return run


@pytest.fixture
def small_vlm(tmp_path):
    write_backbone(tmp_path / "vlm")
    small_smolvla(tmp_path / "vlm").model.vlm_with_expert.vlm.save_pretrained(tmp_path / "vlm")


def test_no_script_is_left_out():
    scripts = {file.stem for file in ROOT.glob("benchmarks/*.py") if '"__main__"' in file.read_text()}
    by_task = {script for script, *_ in BY_TASK}
    by_name = {"pick", "pick_real", "recipes", "deployment", "lora", "more_demonstrations"}
    assert scripts == {*by_task, *by_name, *BEFORE_AND_AFTER, *MEASUREMENTS, *ELSEWHERE}


def test_a_finished_stage_is_reused_only_for_the_same_settings(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(commands, "subprocess", SimpleNamespace(run=in_this_process, STDOUT=None))
    for threads in (1, 2):
        commands.Bench(tmp_path, threads).success("test", "eval.videos=0", "eval.first_seed=7")
    assert capsys.readouterr().out.count("flowrl.eval") == 1
    with pytest.raises(SystemExit, match=r"first_seed=7, not .*first_seed=8\. Choose another --dir"):
        commands.Bench(tmp_path, 1).success("test", "eval.videos=0", "eval.first_seed=8")


@pytest.mark.benchmark
@pytest.mark.parametrize(("script", "flags", "parts"), BY_TASK)
def test_a_result_by_task(result_of, script, flags, parts):
    result = result_of(script, *flags)
    assert list(result["before"]) == list(result["after"]) == parts
    assert set(result["after"].values()) <= {0, 50, 100}


@pytest.mark.benchmark
@pytest.mark.parametrize("script", BEFORE_AND_AFTER)
def test_success_before_and_after(script, small_vlm, result_of, monkeypatch):
    monkeypatch.setattr(from_recordings, "RECORDINGS", 4)
    result = result_of(script, *BEFORE_AND_AFTER[script])
    assert {result["before"], result["after"]} <= {0, 50, 100}
    assert result.get("coach", result.get("cost", result))["train_episodes"] == 2


@pytest.mark.benchmark
def test_pick(result_of):
    assert result_of("pick", "--moved")["coach"]["episodes"] == 2


@pytest.mark.benchmark
def test_more_demonstrations(result_of):
    result = result_of("more_demonstrations", f"--task={STACK}")
    assert result["clone"]["episodes"] == result["zero_noise"]["episodes"] == 2
    assert result["clone"]["jerk"] != result["zero_noise"]["jerk"]


@pytest.mark.benchmark
def test_a_recipe_with_a_reward_model(result_of):
    assert result_of("recipes", "--recipe=classifier")["after"]["episodes"] == 2
    assert Path(yaml.safe_load(Path("work/classifier/config.yaml").read_text())["reward"]["path"]).name == "judge"


@pytest.mark.benchmark
def test_pick_on_the_real_backbone(small_vlm, result_of):
    result = result_of("pick_real", "--starts=2")
    assert result["after"]["episodes"] == result["cost"]["train_episodes"] == 2
    assert result["zero_noise"]["jerk"] < result["before"]["jerk"]


@pytest.mark.benchmark
def test_lora_is_set_beside_a_frozen_backbone(small_vlm, result_of):
    result = result_of("lora", "--starts=2")
    assert result["lora"]["episodes"] == result["frozen"]["episodes"] == 2
    configs = [yaml.safe_load(Path("work", run, "config.yaml").read_text()) for run in ("frozen", "lora")]
    assert [config["algo"]["lora_rank"] for config in configs] == [0, 16]
    assert {Path(config["policy"]["path"]).resolve() for config in configs} == {Path("work/first/last").resolve()}


@pytest.mark.benchmark
def test_deployment(result_of):
    result = result_of("deployment")
    assert result["after"]["rtc"]["jerk"] != result["after"]["plain"]["jerk"]


@pytest.mark.benchmark
@pytest.mark.parametrize("script", MEASUREMENTS)
def test_a_measurement(script, tmp_path):
    flags, key = MEASUREMENTS[script]
    stock(f"python {shlex.quote(str(ROOT / 'benchmarks' / script))}.py {flags} --json=result.json", tmp_path / "out")
    assert json.loads((tmp_path / "out/result.json").read_text())[key]
