import subprocess
import sys
from pathlib import Path

import pytest

from flowrl import api
from flowrl.base.errors import FlowRLError
from flowrl.config import reference


def test_the_reference_page_is_fresh():
    stored = (Path(__file__).parents[2] / "docs/settings.md").read_text()
    assert stored == f"{reference.page()}\n", "Run python -m flowrl.config.reference > docs/settings.md"


@pytest.mark.parametrize(
    ("argument", "code", "answer"),
    [
        ("--help", 0, "algo.practice_episodes=128  (2 to 100,000)\n    Episodes in each round"),
        ("train.iteration=3", 2, "The nearest is train.iterations;"),
    ],
)
def test_help_and_a_misspelt_setting_need_no_torch(argument, code, answer):
    done = subprocess.run(
        [sys.executable, "-Ximporttime", "-m", "flowrl.train", argument], capture_output=True, text=True
    )
    assert done.returncode == code
    assert answer in done.stdout + done.stderr
    assert " torch\n" not in done.stderr


def test_a_users_preset_is_read_as_it_was_meant_or_refused():
    Path("mine/preset").mkdir(parents=True)
    Path("mine/preset/zeros.yaml").write_text("# @package _global_\ntrain: {iterations: 010, episodes: 096}\n")
    Path("mine/preset/loop.yaml").write_text("# @package _global_\nenv: &env {desk: *env}\n")
    budget = api.settings("preset=zeros", config_dir="mine").train
    assert (budget.iterations, budget.episodes) == (10, 96)
    with pytest.raises(FlowRLError, match="holds itself"):
        api.settings("preset=loop", config_dir="mine")


@pytest.mark.parametrize("flags", [["--config-dir=mine"], ["-cd", "mine"], ["--multirun"]])
def test_the_api_names_what_takes_the_place_of_a_flag(flags):
    with pytest.raises(FlowRLError, match=f"Cannot use {flags[0]} here.*config_dir"):
        api.settings("algo=coach", *flags)
