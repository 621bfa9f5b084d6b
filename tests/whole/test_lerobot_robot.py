"""The simulated SO-101 as a robot, in the stock commands that an owner runs."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas
import pytest
from lerobot.configs import parser

from flowrl.checkpoints.locate import starter_folder
from flowrl.envs.so101.units import JOINTS
from support.commands import run_command
from support.leader import POSE
from support.processes import forked

INSTRUCTION = "Pick: the cube, l'été."


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """It has been moved. Its start is a fine-tune that has other names for the cameras, and one that it never used."""
    root = tmp_path_factory.mktemp("export")
    start = shutil.copytree(starter_folder(), root / "start")
    config = json.loads((start / "config.json").read_text())
    features = config["input_features"]
    renames = {
        f"observation.images.{name}": f"observation.images.camera{n}" for n, name in enumerate(("front", "wrist"))
    }
    config["input_features"] = {renames.get(key, key): each for key, each in features.items()}
    config["input_features"]["observation.images.camera3"] = features["observation.images.front"]
    (start / "config.json").write_text(json.dumps(config))
    steps = json.loads((start / "policy_preprocessor.json").read_text())
    steps["steps"][0]["config"]["rename_map"] = renames
    (start / "policy_preprocessor.json").write_text(json.dumps(steps))

    settings = ["env=so101_pick", f"env.instruction={INSTRUCTION}", "env.workers=0", "eval.episodes=1"]
    settings += ["env.desk.max_relative_target=[20,21,22,23,24,11]", "deploy.rtc=true", "deploy.queue_threshold=8"]
    assert run_command("export", ["policy.path=starter", f"baseline={start}", *settings, f"dir={root / 'first'}"]) == 0
    shutil.rmtree(start)
    return Path(shutil.move(root / "first", root / "copy"))


@pytest.fixture(scope="module")
def commands(export):
    """Those of its model card: for the simulated arm and for a real one, and then the same for its start."""
    return re.findall("^lerobot-rollout .*", (export / "README.md").read_text(), re.M)


def frames_in(folder):
    return pandas.concat(map(pandas.read_parquet, folder.glob("data/*/*.parquet")))


def recording(folder):
    """The task's own limit ends the episode, so a slow machine changes nothing."""
    options = {"repo_id": "local/rollout_test", "root": folder, "num_episodes": 1, "episode_time_s": 600}
    options |= {"reset_time_s": 0, "push_to_hub": False, "video": False, "single_task": "Go."}
    return " ".join(f"--dataset.{key}={value}" for key, value in options.items()) + " --play_sounds=false"


@pytest.mark.slow
@pytest.mark.parametrize("command", [0, 2], ids=["after", "before"])
def test_lerobot_rollout_plays_both_checkpoints_with_real_time_chunking(export, commands, command, tmp_path):
    deadlines = ("max_observation_age_s", "action_timeout_s", "startup_timeout_s", "action_starvation_grace_s")
    patience = " ".join(f"--inference.{deadline}=600" for deadline in deadlines)
    forked(f"{commands[command]} {patience} --strategy.type=episodic {recording(tmp_path / 'data')}", export)
    angles = np.stack(frames_in(tmp_path / "data")["observation.state"])
    assert np.ptp(angles, axis=0).max() > 5


def test_lerobot_reads_the_command_for_a_real_arm(export, commands, monkeypatch):
    from lerobot.scripts.lerobot_rollout import RolloutConfig

    @parser.wrap()
    def read(config: RolloutConfig):
        return config

    monkeypatch.setattr(sys, "argv", shlex.split(commands[1]))
    monkeypatch.chdir(export)
    config = read()
    assert (config.inference.type, config.inference.queue_threshold, config.duration) == ("rtc", 8, 8)
    assert config.robot.max_relative_target == dict(zip(JOINTS, [20, 21, 22, 23, 24, 10], strict=True))
    assert (config.task, config.fps, config.robot.use_degrees) == (INSTRUCTION, 30, True)
    assert {name: camera.index_or_path for name, camera in config.robot.cameras.items()} == {"front": 0, "wrist": 1}


@pytest.mark.slow
def test_a_leader_arm_records_in_the_simulator_as_on_a_real_arm(commands, tmp_path):
    robot = shlex.join(flag for flag in shlex.split(commands[0]) if flag.startswith("--robot."))
    leader = "--teleop.type=still_leader --teleop.discover_packages_path=support.leader"
    program = f"PYTHONPATH={shlex.quote(str(Path(__file__).parents[1]))} lerobot-record"
    forked(f"{program} {robot} {leader} {recording(tmp_path / 'data')}", tmp_path / "elsewhere")
    np.testing.assert_allclose(frames_in(tmp_path / "data")["observation.state"].iloc[-1], list(POSE.values()), atol=2)
    info = json.loads((tmp_path / "data/meta/info.json").read_text())
    assert (info["robot_type"], info["features"]["action"]["names"]) == ("so_follower", list(POSE))
