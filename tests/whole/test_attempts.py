"""Recording attempts with lerobot's real command, on the simulated SO-101."""

import functools
import json
import os
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from lerobot.robots.sim_robot import SimRobot
from lerobot.scripts.lerobot_rollout import main

from flowrl.attempts import strategy
from flowrl.attempts.verdict import verdict
from flowrl.checkpoints.locate import starter_folder
from flowrl.data.dataset import Dataset
from flowrl.data.recordings import read_trajectories
from support.leader import POSE
from support.models import load

LEADER = ["--teleop.type=still_leader", "--teleop.discover_packages_path=support.leader"]


@pytest.fixture
def rollout(monkeypatch):
    """`script` has the key that is pressed, or the function that is called, after so many of the robot's steps."""
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals() if signal.getsignal(number)}

    def run(*flags, script=None, episodes=1):
        if script:
            send, sent = SimRobot.send_action, []

            def listen(press, **_):
                def send_action(robot, action):
                    sent.append(action)
                    for event in script.get(len(sent), ()):
                        event() if callable(event) else press(event)
                    return send(robot, action)

                monkeypatch.setattr(SimRobot, "send_action", send_action)
                for key in script.get(0, ()):
                    press(key)
                return SimpleNamespace(stop=list)

            monkeypatch.setattr(strategy, "create_key_listener", listen)
        words = f"""
            lerobot-rollout --policy.path={starter_folder()} --policy.vlm_model_name={starter_folder() / "backbone"}
            --robot.type=sim --robot.env.type=so101_pick --robot.env.discover_packages_path=flowrl.envs
            --strategy.type=attempts --strategy.discover_packages_path=flowrl.attempts
            --return_to_initial_position=false --dataset.num_episodes={episodes}
            --dataset.repo_id=local/rollout_test --dataset.root=data --dataset.video=false
        """.split()
        monkeypatch.setattr(sys, "argv", [*words, "--task=Pick up the cube.", *flags])
        main()
        return read_trajectories(Dataset("data", "dataset"))

    yield run
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.mark.slow
def test_keys_mark_takeovers_and_outcomes_and_ctrl_c_loses_nothing(rollout):
    ctrl_c = functools.partial(os.kill, os.getpid(), signal.SIGINT)
    handover = 31  # steps in which the arm goes to the leader's pose, and nothing is recorded
    script = {5: ["space", "space"], 15 + handover: ["space"], 19 + handover: ["S"], 22 + handover: ["backspace"]}
    script |= {28 + handover: ["f"], 35 + handover: [ctrl_c]}
    corrected, failed, stopped = rollout(*LEADER, script=script, episodes=9)
    assert corrected.taken_over.tolist() == [False] * 5 + [True] * 10 + [False] * 4
    np.testing.assert_allclose(corrected.actions[5:15], [list(POSE.values())] * 10)
    assert [(each.success, len(each)) for each in (corrected, failed, stopped)] == [(True, 19), (False, 6), (None, 7)]
    assert "0.0% (0/2" in Path("data/verdict.txt").read_text()  # a success by takeover is not the policy's


@pytest.mark.slow
def test_a_real_arm_waits_for_the_scene_and_for_the_outcome(rollout, monkeypatch, capsys):
    monkeypatch.setattr(strategy, "SimRobot", type(None))
    monkeypatch.setattr(strategy.Attempts, "return_to_initial_position", lambda *_: print("returned"))
    (attempt,) = rollout("--duration=0.2", script={0: ["x", "enter"], 6: ["s"]})
    assert (attempt.success, len(attempt)) == (True, 6)
    said = capsys.readouterr().out
    assert said.index("press enter") < said.index("time is up") < said.index("returned")


@pytest.mark.slow
def test_two_checkpoints_play_the_same_scenes(rollout, tmp_path):
    idle = load(None)
    idle.model.action_out_proj.weight.data.zero_()
    idle.save(tmp_path / "broken")
    attempts = rollout("--strategy.other=broken", "--strategy.first_seed=1000", episodes=8)
    checkpoints = [int(each.columns["checkpoint"][0, 0]) for each in Dataset("data", "").recordings(["checkpoint"], [])]
    for first in range(0, 8, 2):
        assert sorted(checkpoints[first : first + 2]) == [0, 1]
        np.testing.assert_array_equal(attempts[first].states[0], attempts[first + 1].states[0])
    assert not any(each.success for each, checkpoint in zip(attempts, checkpoints, strict=True) if checkpoint)
    successes = sum(each.success for each in attempts)
    assert f"({successes}/4" in Path("data/verdict.txt").read_text().splitlines()[0]
    assert json.loads(Path("data/meta/info.json").read_text())["total_episodes"] == 8


def test_the_verdict_names_a_winner_only_if_it_is_clear():
    assert "Neither is clearly better" in verdict(["a", "b"], [[True] * 4, [False] * 5])
    clear = verdict(["a", "b"], [[False] * 8 + [True] * 2, [True] * 10])
    assert "b is better. The first minus the second is -98 to -35 points" in clear
