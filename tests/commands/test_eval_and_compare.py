import contextlib
import io
import json
import shlex
import subprocess
import threading
from pathlib import Path

import pytest
from PIL import Image

from flowrl import api
from flowrl.base.errors import FlowRLError
from flowrl.commands import compare
from flowrl.config import cli
from support.commands import run_command, toy_arguments
from support.processes import exit_with_command, start_process


@pytest.mark.slow
def test_a_policy_paired_with_itself_ties_on_every_start(tmp_path, capsys):
    arguments = ["baseline=starter", "eval.episodes=8", "eval.videos=1", "env.workers=0", "dir=out"]
    assert run_command("eval", arguments) == 0
    report = json.loads((tmp_path / "out/eval.json").read_text())
    assert report["policy"] == report["baseline"]
    assert 0 < report["policy"]["successes"] < 8
    assert report["paired"] == {"gained": 0, "lost": 0, "p_value": 1}
    video = Image.open(tmp_path / "out/seed_1000.gif")
    assert (video.size, video.is_animated) == ((2 * 384, 192), True)
    assert capsys.readouterr().out.count("time to success") == 2


@pytest.mark.slow
def test_compare_reports_and_resumes(tiny, tmp_path, monkeypatch, refused):
    launched, failing = [], ["algo=grpo"]

    def forked(command, **_):
        launched.append(command)
        if not set(failing) & set(command):
            start_process(run_command, "train", command[3:]).join()
        return subprocess.CompletedProcess(command, 0)

    monkeypatch.setattr("subprocess.run", forked)  # the same command, without the wait for imports
    shared = shlex.join(each for each in toy_arguments(tiny, "", "train.iterations=2") if each != "run.dir=")
    arguments = [f"shared={shared}", "recipes=['ppo | sde: noise=sde','algo=grpo']", "seeds=[3,4]", "dir=out"]
    assert "did not finish" in refused("compare", *arguments)
    failing.clear()
    assert run_command("compare", arguments) == 0
    assert len(launched) == 4 + 2

    results = json.loads((tmp_path / "out/results.json").read_text())["recipes"]
    assert {name: list(each["runs"]) for name, each in results.items()} == {
        "ppo | sde": ["3", "4"],
        "algo=grpo": ["3", "4"],
    }
    assert len({json.dumps(run["baseline"]) for each in results.values() for run in each["runs"].values()}) == 1
    assert all(each["median_iteration_seconds"] > 0 and each["peak_memory_gb"] > 0 for each in results.values())
    assert (tmp_path / "out/table.md").read_text().count("| ppo \\| sde |") == 2
    assert Image.open(tmp_path / "out/curves.png").width > 500


def test_runs_that_start_together_get_a_line_each(monkeypatch):
    both = threading.Barrier(2, timeout=60)

    class TakingTurns(io.StringIO):
        def write(self, text):
            super().write(text)
            both.wait()

    monkeypatch.setattr("subprocess.run", lambda command, **_: subprocess.CompletedProcess(command, 1))
    with contextlib.redirect_stdout(TakingTurns()) as output, pytest.raises(FlowRLError, match="did not finish"):
        compare.run(compare.CompareConfig(["mine: algo=ppo"], seeds=[0, 1], parallel=2))
    assert sorted(output.getvalue().splitlines()) == ["Training mine, seed 0", "Training mine, seed 1"]


def test_a_recipe_cannot_change_the_budget_or_reuse_anothers_results(refused):
    assert "same for all" in refused("compare", "recipes=['train.iterations=99']")
    first, second = (compare.plan(compare.CompareConfig([f"mine: algo.lr={lr}"]), Path())[0] for lr in (0.1, 0.2))
    assert first.folder != second.folder


@pytest.mark.slow
def test_a_preset_keeps_the_shared_budget_and_a_changed_one_gets_no_stale_results(tmp_path, monkeypatch, refused):
    (preset := tmp_path / "mine/preset/mine.yaml").parent.mkdir(parents=True)
    preset.write_text("# @package _global_\ntrain: {iterations: 99}\n")
    recipe = "mine: --config-dir mine preset=mine algo=coach"
    (job,) = compare.plan(compare.CompareConfig([recipe], seeds=[0]), Path("out"))
    assert cli.parse("train", job.arguments).train == api.settings().train

    def forked(command, **_):
        process = start_process(exit_with_command, "train", command[3:])
        process.join()
        return subprocess.CompletedProcess(command, process.exitcode)

    monkeypatch.setattr("subprocess.run", forked)
    shared = "shared=env.workers=0 train.iterations=0 eval.episodes=1 eval.validation_episodes=0"
    arguments = (f"recipes=['{recipe}']", shared, "seeds=[0]", "dir=out")
    assert run_command("compare", arguments) == 0
    (stamp,) = tmp_path.glob("out/*.fingerprint")
    stamp.write_text("an earlier release's")
    assert run_command("compare", arguments) == 0
    preset.write_text("# @package _global_\nalgo: {teach_steps: 9}\n")
    assert "has changed" in refused("compare", *arguments)
