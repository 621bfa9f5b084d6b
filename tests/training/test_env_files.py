"""A run knows the files of its env by their content, and no result stands beside one from another env."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import trimesh
from PIL import Image

from flowrl.reports.trackers import _Tracker
from support import datasets
from support.commands import COACH, run_command, train
from support.tasks import HERE, write

SHORT = ["env.workers=0", "env.batch=2", "train.episodes=2", "eval.episodes=2", "eval.validation_episodes=0"]
SHORT += ["eval.zero_noise=false", "train.iterations=1"]
RESUME = ["run.dir=run", "run.resume=true", "train.iterations=2"]
FILES = ["env.task=mine/task.yaml", "env.desk.table=mine/desk.png"]


@pytest.fixture
def mine(tmp_path):
    """A folder with a task, whose object's MJCF includes a file that names a mesh, and a run that was trained on it."""
    folder = tmp_path / "mine"
    (folder / "model/assets").mkdir(parents=True)
    trimesh.creation.box([0.025] * 3).export(folder / "model/assets/part.stl")
    (folder / "model/assets.xml").write_text('<mujoco><asset><mesh file="part.stl"/></asset></mujoco>')
    body = '<worldbody><body><geom type="mesh" mesh="part" rgba=".85 .1 .1 1"/></body></worldbody>'
    (folder / "model/part.xml").write_text(
        f'<mujoco><compiler meshdir="assets"/><include file="assets.xml"/>{body}</mujoco>'
    )
    shutil.move(write({"mjcf": "model/part.xml", "start": HERE}, steps=96), folder)
    Image.new("RGB", (8, 8), "white").save(folder / "desk.png")
    assert run_command("train", [*FILES, *SHORT, "run.dir=run"]) == 0
    return folder


def summary(run="run"):
    return json.loads(Path(run, "summary.json").read_text())


@pytest.mark.slow
def test_a_replaced_file_is_refused_on_resuming_and_does_not_reach_an_evaluation(mine, refused):
    Image.new("RGB", (8, 8), "black").save(mine / "desk.png")
    assert "the content of env.desk" in refused("train", *RESUME)
    trimesh.creation.box([0.05] * 3).export(mine / "model/assets/part.stl")
    assert "the content of env.task" in refused("train", *RESUME)

    assert run_command("export", ["policy.path=run", "dir=kept"]) == 0
    kept = json.loads(Path("kept/export.json").read_text())
    assert (kept["stock"], kept["before_rl"]) == (summary()["final"], summary()["baseline"])
    assert run_command("export", ["policy.path=run", "dir=edited", *FILES]) == 0
    assert json.loads(Path("edited/export.json").read_text())["before_rl"] != summary()["baseline"]


@pytest.mark.slow
def test_a_run_resumes_in_a_copied_folder_and_without_the_users_files(mine, tmp_path, monkeypatch, capsys):
    baseline = summary()["baseline"]
    (mine / "task.yaml").write_text("# A comment changes nothing.\n" + (mine / "task.yaml").read_text())
    for name in ("mine", "run"):
        shutil.copytree(name, tmp_path / "copy" / name, ignore=shutil.ignore_patterns(".*"))
    shutil.rmtree(mine)
    assert run_command("train", RESUME) == 0
    monkeypatch.chdir(tmp_path / "copy")
    assert run_command("train", [*RESUME, *FILES]) == 0
    assert summary()["baseline"] == baseline
    assert run_command("diff", ["a=run", f"b={tmp_path / 'run'}"]) == 0
    assert "measured again" not in capsys.readouterr().err


@pytest.mark.slow
def test_a_replaced_dataset_is_refused_and_a_moved_one_is_not(picks, refused):
    assert run_command("train", [*SHORT, f"demos.dataset={picks}", "demos.stride=30", "run.dir=run"]) == 0
    moved = picks.rename("moved")
    assert run_command("train", [*RESUME, "demos.dataset=moved"]) == 0
    datasets.edit_joints(moved, lambda joints: joints + 1)
    assert "the content of demos.dataset" in refused("train", *RESUME)


@pytest.mark.slow
def test_after_an_edit_to_the_envs_code_the_baseline_is_measured_again(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(tmp_path)
    Path("my_goal.py").write_text("def met(env): return False\n")
    task = write(steps=32, python={"goal_met": "my_goal:met"})
    assert run_command("train", [f"env.task={task}", *SHORT, "run.dir=run"]) == 0
    assert summary()["baseline"]["successes"] == 0
    Path("my_goal.py").write_text("def met(env): return env.data.time > 0\n")
    monkeypatch.delitem(sys.modules, "my_goal")
    assert run_command("train", RESUME) == 0
    assert (summary()["baseline"]["successes"], summary()["recommended"]) == (2, "start")


@pytest.mark.slow
def test_what_file_managers_leave_in_a_run_is_ignored(tiny, tmp_path):
    run = tmp_path / "run"
    run.mkdir()
    (run / ".DS_Store").touch()
    train(tiny, run, *COACH, "train.iterations=1")
    for path in list(run.rglob("*")):
        path.with_name(f"._{path.name}").write_bytes(b"\0\5\26\7")
    assert train(tiny, run, *COACH, "train.iterations=2", "run.resume=true")["iterations"] == 2
    assert run_command("export", ["policy.path=run", "dir=out"]) == 0
    assert not list(tmp_path.glob("out/**/._*"))


def test_a_tracker_tells_a_resumed_run_from_a_new_one_in_its_place(tmp_path):
    first, resumed, new = (_Tracker(tmp_path, steps)._name for steps in (range(3), range(2, 3), range(3)))
    assert first == resumed != new
