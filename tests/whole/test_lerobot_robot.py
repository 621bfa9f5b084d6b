"""The simulated SO-101 as a robot, in the stock commands that an owner runs."""

import json
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pandas
import pytest
from lerobot.configs import parser

from support.commands import run_command, stock
from support.leader import POSE
from support.processes import forked

INSTRUCTION = "Pick: the cube, l'été."


@pytest.fixture(scope="module")
def commands(tmp_path_factory):
    """Those of an export's model card: for the simulated arm, and for a real one."""
    folder = tmp_path_factory.mktemp("export") / "policy"
    settings = ["env=so101_pick", f"env.instruction={INSTRUCTION}", "env.workers=0", "eval.episodes=1"]
    assert run_command("export", ["policy.path=starter", *settings, f"dir={folder}"]) == 0
    return re.findall("^lerobot-rollout .*", (folder / "README.md").read_text().replace("PATH", str(folder)), re.M)


def frames_in(folder):
    return pandas.concat(map(pandas.read_parquet, folder.glob("data/*/*.parquet")))


def recording(folder):
    """The task's own limit ends the episode, so a slow machine changes nothing."""
    options = {"repo_id": "local/rollout_test", "root": folder, "num_episodes": 1, "episode_time_s": 600}
    options |= {"reset_time_s": 0, "push_to_hub": False, "video": False, "single_task": "Go."}
    return " ".join(f"--dataset.{key}={value}" for key, value in options.items()) + " --play_sounds=false"


@pytest.mark.slow
def test_lerobot_rollout_plays_an_export_with_real_time_chunking(commands, tmp_path):
    deadlines = ("max_observation_age_s", "action_timeout_s", "startup_timeout_s", "action_starvation_grace_s")
    patience = " ".join(f"--inference.{deadline}=600" for deadline in deadlines)
    others = f"--inference.type=rtc {patience} --strategy.type=episodic {recording(tmp_path / 'data')}"
    stock(f"{commands[0]} {others}", tmp_path / "elsewhere")
    angles = np.stack(frames_in(tmp_path / "data")["observation.state"])
    assert np.ptp(angles, axis=0).max() > 5


def test_lerobot_reads_the_command_for_a_real_arm(commands, monkeypatch):
    from lerobot.scripts.lerobot_rollout import RolloutConfig

    @parser.wrap()
    def read(config: RolloutConfig):
        return config

    monkeypatch.setattr(sys, "argv", shlex.split(commands[1]))
    config = read()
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
