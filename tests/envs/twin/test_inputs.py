"""Twins of four small recordings, as an owner may have spoilt them, and twins that are moved."""

import re
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import yaml

from flowrl import api
from flowrl.envs.so101.units import arm_units
from flowrl.simulation.plugin import plugin_for
from support import datasets
from support.commands import run_command
from support.processes import command_until_signal, forked, start_process

SAMPLE = Path(__file__).parents[2] / "formats/v3/desk"
TASK = "objects:\n  cube: {{shape: box, size: 0.025{}}}\ngoal:\n  - {{object: cube, lifted: 0.05}}\n"
MATCH = ["dataset=desk/recordings", "task=task.yaml", "dir=desk/twin", "tolerance=0.05"]  # for four small recordings
SMALL = ["env.workers=0", "env.batch=2", "env.image_size=[48,64]", "eval.episodes=1", "eval.zero_noise=false"]
TRAIN = [*SMALL, "env=twin", "algo=coach", "algo.replay_episodes=6", "algo.practice_rounds=0", "algo.teach_steps=1"]
TRAIN += ["algo.practice_noise=0.01", "algo.practice_episodes=2", "train.episodes=2", "eval.validation_episodes=0"]


@pytest.fixture
def recordings():
    Path("task.yaml").write_text(TASK.format(""))
    return shutil.copytree(SAMPLE / "recordings", Path("desk/recordings"))


def twin(folder="desk/twin"):
    return api.settings("env=twin", config_dir=folder).env


@pytest.mark.slow
def test_the_fit_finds_the_units_and_the_rolls_zero_and_keeps_what_the_owner_wrote(recordings):
    degrees, shares = arm_units("degrees"), arm_units("range")
    datasets.edit_joints(recordings, lambda j: shares.from_radians(degrees.to_radians(j + 90 * np.eye(6)[4])))
    Path("task.yaml").write_text(TASK.format(", color: red, start: {x: [0.17, 0.27], y: 0}"))
    assert run_command("match", MATCH) == 0
    assert twin().units == "range"
    assert twin().desk["joint_offsets"][4] == pytest.approx(-90, abs=5)
    cube = yaml.safe_load(Path(twin().task).read_text())["objects"]["cube"]
    assert (cube["color"], cube["start"]["x"]) == ("red", [0.17, 0.27])


@pytest.mark.parametrize(
    ("hint", "cause"),
    [
        ("{position:[450,-120,260],target:[190,35,50]}", "in metres"),
        ("{position:[0.4,0],target:[0.2,0,0]}", "position=.0.4, 0. is impossible"),
        ("{position:[0.2,0,0],target:[0.2,0,0]}", "another `up` or `target`"),
        ("{position:[a,b,c],target:[0.2,0,0]}", "valid number"),
        ("{fovy:0}", "from 1 to 170"),
        ("{mount:ceiling}", "table, gripper"),
    ],
)
def test_a_bad_hint_is_refused_before_the_fit(recordings, refused, monkeypatch, hint, cause):
    monkeypatch.delattr("flowrl.envs.so101.twin.fit.Survey")
    assert re.search(cause, refused("match", *MATCH, f"env.camera_poses.front={hint}"))


@pytest.mark.slow
def test_a_twin_that_does_not_fit_keeps_its_pictures_and_cannot_be_trained_in(recordings, refused):
    assert "front fits badly" in refused("match", *MATCH, "env.camera_poses.front.mount=gripper")
    assert Path("desk/twin/cameras.png").exists()
    assert "Infinity" not in Path("desk/twin/match.json").read_text()
    assert "env/twin" in refused("train", "--config-dir=desk/twin", "env=twin")


@pytest.mark.slow
def test_an_uncertain_twin_is_refused_unless_the_owner_allows_that_and_is_then_randomised_widely(recordings, refused):
    message = refused("match", *MATCH[:2], "dir=strict")
    assert "wrist camera" in message
    assert not Path("strict/env").exists()
    (remedy,) = re.findall(r"tolerance=[\d.]+\d", message)
    assert run_command("match", [*MATCH[:3], remedy]) == 0
    assert twin().randomize["camera_position"] > 0.006
    assert twin().meshes == "outline"


def test_each_camera_keeps_its_shape():
    env = api.settings("env.image_size=[48,64]", "env.camera_poses.wrist.aspect=0.5").env
    pictures = plugin_for(env).make().reset(seed=0)[0]["pixels"]
    assert (pictures["front"].shape, pictures["wrist"].shape) == ((48, 64, 3), (64, 32, 3))


@pytest.mark.slow
def test_a_twin_a_run_and_an_export_survive_kills_and_moves(recordings, tmp_path, refused):
    def killed(name, arguments, before):
        process = start_process(command_until_signal, name, arguments, before, 1, signal.SIGKILL)
        process.join()
        assert process.exitcode == -signal.SIGKILL

    killed("match", MATCH, "flowrl.envs.so101.twin.fit.Survey")
    assert run_command("match", MATCH) == 0
    assert run_command("train", ["--config-dir=desk/twin", *TRAIN, "train.iterations=1", "run.dir=desk/run"]) == 0

    shutil.move("desk", "moved")
    assert Path(twin("moved/twin").task) == tmp_path / "moved/twin/task.yaml"
    assert plugin_for(twin("moved/twin")).demonstrations().dataset().root.samefile("moved/recordings")
    resume = ["run.dir=moved/run", "run.resume=true", "train.iterations=2"]
    assert "env.recordings" in refused("train", *resume)
    assert run_command("train", [*resume, "env.recordings=moved/recordings"]) == 0

    export = ["policy.path=moved/run", "dir=export"]
    killed("export", export, "flowrl.commands.export.model_card")
    assert run_command("export", export) == 0
    card = Path("export/README.md").read_text()
    assert str(tmp_path) not in card

    datasets.edit_table(Path("moved/recordings"), "data", lambda r: r.assign(action=r.action.shift(9).bfill()))
    check = ["--config-dir=moved/twin", *TRAIN, "episodes=1"]
    assert "not as it was when the twin was fitted" in refused("check", *check)

    shutil.rmtree("moved")
    shutil.move("export", tmp_path / "copy")
    command = next(line for line in card.splitlines() if "lerobot-eval" in line)
    forked(command, tmp_path / "copy")
