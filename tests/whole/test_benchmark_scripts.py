"""The scripts behind the published success rates, each from its first command to its JSON, at a tiny size."""

import importlib
import json
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest

import commands
import fair_start
from flowrl.starter.model import small_smolvla, write_backbone
from support.commands import run_command

STACK = Path(__file__).parents[2] / "envs/so101/task_files/stack.yaml"
TINY = {
    "demos": ["episodes=1"],
    "starter": ["episodes=1", "expert_steps=1"],
    "train": [
        *("train.iterations=1", "train.episodes=2", "env.batch=2", "eval.episodes=1", "eval.validation_episodes=0"),
        *("algo.practice_rounds=1", "algo.practice_episodes=2", "algo.teach_steps=1"),
    ],
    "eval": ["eval.episodes=2", "env.batch=2"],
    "recipe=full_size": ["vlm=vlm", "vlm_layers=2", "image_size=64"],
}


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


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "flags", "parts"),
    [
        ("colors", [], ["red", "blue", "both"]),
        ("suite", ["--env=so101", "--tasks=so101_pick", "--keep=so101_push"], ["so101_pick", "so101_push"]),
    ],
)
def test_a_result_by_task(result_of, script, flags, parts):
    result = result_of(script, *flags)
    assert list(result["before"]) == list(result["after"]) == parts
    assert set(result["after"].values()) <= {0, 50, 100}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "flags"),
    [
        ("full_size", ["--starts=2"]),
        ("own_task", [f"--task={STACK}"]),
        ("other_world", ["--starts=2"]),
        ("outside_task", ["--starts=2", "--other-starts=2", "--zero-noise", "--ceiling"]),
    ],
)
def test_it_runs_to_its_json(script, flags, tmp_path, result_of):
    write_backbone(tmp_path / "vlm")
    small_smolvla(tmp_path / "vlm").model.vlm_with_expert.vlm.save_pretrained(tmp_path / "vlm")
    result = result_of(script, *flags)
    assert {result["before"], result["after"]} <= {0, 50, 100}
    assert result.get("coach", result)["train_episodes"] == 2
