"""Learning from recorded attempts, with no env."""

import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch

from flowrl import api
from flowrl.adapters.base import Adapter
from flowrl.adapters.stock import StockPolicy
from flowrl.algorithms.offline.hindsight import label_steps
from flowrl.algorithms.offline.shifts import ShiftedLoss
from flowrl.algorithms.offline.weights import attempt_weights, is_idle, steps_left
from flowrl.checkpoints.weights import read_weights
from flowrl.data.dataset import Dataset
from flowrl.data.episodes import position_spread
from flowrl.data.recordings import read_trajectories
from flowrl.data.trajectory import Trajectory
from flowrl.simulation.contract import STATE
from support import datasets
from support.commands import run_command
from support.models import latent, load
from support.processes import start_process, train_until_signal

BRIEF = ["algo=offline", "policy.threads=1", "algo.teach_steps=2", "algo.teach_batch=4", "algo.stride=8"]
BRIEF += ["train.iterations=2", "algo.demonstrations=picks", "algo.attempts=[tries]", "algo.held_out=0.4"]


def attempt(drivers, success):
    """`drivers` has a letter for each step: p for the policy, and h for a hand."""
    zeros = np.zeros((len(drivers), 1))
    return Trajectory(zeros, zeros, [], success, taken_over=np.array(list(drivers)) == "h")


@pytest.mark.parametrize(
    ("drivers", "success", "weights"),
    [
        ("ppp", True, [0.3] * 3),
        ("ppp", False, [0] * 3),
        ("ppp", None, [0] * 3),
        ("ppppppphp", True, [0.3, 0.3, 0.24, 0.18, 0.12, 0.06, 0, 2, 0.3]),
        ("phph", False, [0, 2, 0, 0]),
        ("phph", None, [0, 2, 0, 2]),
    ],
)
def test_each_frame_has_the_weight_that_it_earned(drivers, success, weights):
    np.testing.assert_allclose(attempt_weights(attempt(drivers, success), fps=1), weights)


def test_no_label_crosses_a_handover():
    assert steps_left(attempt("ppphhp", True)).tolist() == [3, 2, 1, 2, 1, 1]


def test_pauses_are_idle_but_the_rest_at_the_end_is_not():
    actions = np.float32([0] * 6 + [1, 2, 3] + [4] * 6)[:, None]
    idle = is_idle(Trajectory(actions, actions, [], True), fps=4, spread=np.ones(1))
    assert idle.tolist() == [True] * 5 + [False] * 10
    cruising = Trajectory(np.arange(15.0)[:, None], actions, [], True)
    assert not is_idle(cruising, fps=8, spread=np.ones(1)).any()


@pytest.mark.parametrize(
    ("success", "seconds", "sideways", "relabelled"),
    [
        (True, 10, 0.5, [8, 9, 10, 3]),
        (True, 3, 0.5, [0, 1, 10, 3]),
        (True, 0, 0.5, [0, 1, 2, 3]),
        (True, 10, 1, [0, 1, 2, 3]),
        (False, 10, 0.5, [0, 1, 2, 3]),
    ],
)
def test_a_mistake_gets_the_labels_of_a_correction_that_goes_the_same_way(success, seconds, sideways, relabelled):
    """The policy goes forward and stops. The person backs up through its poses, and goes forward beside them."""
    forward = [0, 1, 2, 3, 3, 2, 1, 0, 0, 1, 2, 3]
    states = np.float32([forward, [0] * 8 + [sideways] * 4, [7] * 12]).T
    tried = Trajectory(states, states, [], success, taken_over=np.arange(12) >= 5)
    steps = label_steps(tried, attempt_weights(tried, 1), 1, np.float32([1, 1, 0]), seconds)
    assert steps.tolist() == [*relabelled, *range(4, 12)]


def test_only_joints_whose_actions_are_positions_have_a_spread():
    position = np.linspace(0, 10, 50)
    states = np.column_stack([position, position])
    actions = np.column_stack([position + 0.2, np.full(50, 0.2)])
    np.testing.assert_allclose(position_spread([Trajectory(states, actions, [], True)]), [position.std(), 0])
    assert position_spread([Trajectory(states, actions[:, :1], [], True)]).tolist() == [0, 0]


def with_columns(root, **columns):
    datasets.edit_table(root, "data", lambda rows: rows.assign(**{key: make(rows) for key, make in columns.items()}))
    flag = {"dtype": "bool", "shape": [1], "names": None}
    datasets.edit_info(root, lambda info: info["features"].update(dict.fromkeys(columns, flag)))


@pytest.fixture
def tries(picks):
    """A policy's rollouts, as lerobot's `episodic` and `sentry` write them: without outcomes."""
    root = Path(shutil.copytree(picks, "tries"))
    datasets.reword(root, "Pick up the cube. ")
    return root


def test_attempts_need_outcomes_and_the_owner_can_give_them(tries, refused, warnings):
    assert "outcomes.json" in refused("train", *BRIEF)
    (tries / "outcomes.json").write_text('{"0": false, "7": true}')
    assert "episodes from 0 to 2" in refused("train", *BRIEF)
    (tries / "outcomes.json").write_text('{"0": false, "1": false}')
    assert "neither a success nor a correction" in refused("train", *BRIEF)
    (tries / "outcomes.json").write_text('{"0": false, "1": true}')
    one = api.train(api.settings(*BRIEF))
    (tries / "outcomes.json").write_text('{"0": true, "1": true}')
    assert api.train(api.settings(*BRIEF)).frames > one.frames
    assert "%" not in str(one)


def test_a_learned_reward_can_give_the_outcomes(tries, refused, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    Path("fixed.py").write_text("class Half:\n    def score(self, frames, task): return [0.5] * len(frames['front'])")
    judged = [*BRIEF, "reward=custom", "reward.target=fixed.Half"]
    assert "neither a success" in refused("train", *judged, "reward.threshold=0.6")
    assert run_command("train", [*judged, "reward.threshold=0.4"]) == 0


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda root: datasets.edit_joints(root, np.radians), [], "other units"),
        (lambda root: datasets.edit_info(root, lambda info: info.update(fps=60)), [], "same cameras and rate"),
        (lambda root: datasets.edit_info(root, lambda info: info["features"].pop(datasets.CAMERAS[0])), [], "cameras"),
        (str, ["env=so101_place"], "plays no env"),
        (str, ["algo.attempts=[picks]"], "twice"),
        (str, ["algo.demonstrations=null"], "training data"),
    ],
)
def test_what_does_not_fit_together_is_refused(tries, refused, change, settings, message):
    change(tries)
    assert message in refused("train", *BRIEF, *settings, "run.dir=run")
    assert not Path("run").exists()


def test_a_later_round_encodes_only_its_own_frames_and_can_be_exported(tries, monkeypatch):
    with_columns(tries, intervention=lambda rows: rows.frame_index >= 0)  # as lerobot's `dagger` writes it
    encoded, encode = [], Adapter.prefix_of
    monkeypatch.setattr(
        Adapter, "prefix_of", lambda self, *given: encoded.append(len(given[1])) or encode(self, *given)
    )
    api.train(api.settings(*BRIEF, "algo.attempts=[]", "run.dir=first"))
    first = sum(encoded)
    summary = api.train(api.settings(*BRIEF, "policy.path=first", "run.dir=second", "memory.ram_gb=0"))
    assert sum(encoded) == 2 * first + 1  # each dataset's first frame tells whether the backbone is the same
    assert (Path(summary.checkpoint) / "rl_state.pt").is_file()
    export = ["policy.path=second", "env=so101_pick", "env.workers=0", "eval.episodes=1", "eval.zero_noise=false"]
    assert run_command("export", [*export, "deploy.hold_seconds=0", "dir=export"]) == 0


@pytest.mark.slow
@pytest.mark.parametrize("target", [("flowrl.rollout.experience.sync", 3), ("flowrl.training.run_folder.sync", 25)])
def test_a_killed_run_goes_on_to_the_same_weights(tries, target):
    with_columns(tries, intervention=lambda rows: rows.frame_index > 20)
    process = start_process(train_until_signal, [*BRIEF, "run.dir=run"], *target, signal.SIGKILL)
    process.join()
    assert process.exitcode == -signal.SIGKILL
    assert run_command("train", ["run.dir=run", "run.resume=true"]) == 0
    assert run_command("train", [*BRIEF, "run.dir=whole", "algo.cache=other"]) == 0
    torch.testing.assert_close(*(read_weights(Path(run, "last")) for run in ("run", "whole")), rtol=0, atol=0)
    assert json.loads(Path("run/offline.json").read_text())["steps"] == 4


@pytest.mark.parametrize("by_hand", [True, False])
def test_corrections_are_learned_and_failures_are_not(tries, by_hand):
    """In all but the first attempt, the wrist rolls further than in the demonstrations."""
    roll = np.float32([0, 0, 0, 0, 12, 0])
    datasets.edit_table(
        tries,
        "data",
        lambda r: r.assign(action=[a + roll * (e > 0) for a, e in zip(r.action, r.episode_index, strict=True)]),
    )
    with_columns(tries, intervention=lambda rows: (rows.episode_index == 0) | by_hand)
    settings = [*BRIEF, "algo.teach_steps=25", "algo.teach_batch=16", "algo.demonstrations_share=0.1", "run.dir=run"]
    api.train(api.settings(*settings, "algo.teach_lr=3e-3"))
    shown = read_trajectories(Dataset("picks", "dataset"), datasets.CAMERAS)[1]
    adapter = load("run")
    seen = shown.images([24]) | {STATE: shown.states[[24]]}
    (chunk,) = StockPolicy.of(adapter).act(seen, shown.instructions[:1], latent(adapter, 1))
    assert ((chunk - shown.actions[24:40])[:, 4].mean() > 6) == by_hand


def test_a_frames_state_and_its_label_are_shifted_alike(tries, monkeypatch):
    with_columns(tries, intervention=lambda rows: rows.frame_index > 20)
    states, encode = [], Adapter.prefix_of
    monkeypatch.setattr(
        Adapter, "prefix_of", lambda self, seen, said: states.append(seen[STATE]) or encode(self, seen, said)
    )
    shifts, errors = [], ShiftedLoss._errors

    def compare(loss, adapter, labels, *noise):
        plain = loss.labels[torch.stack([(loss.labels.row == row).nonzero()[0, 0] for row in labels.row])]
        loss._examples.prefixes(plain.row)
        before = np.concatenate(states)[-len(plain) :]
        result = errors(loss, adapter, labels, *noise)
        after = np.concatenate(states)[-len(plain) :]
        by_source = (labels.row // 10**9).argsort(stable=True)  # the order in which they are encoded
        moved = adapter.to_env_units(labels.chunk[by_source], after) - adapter.to_env_units(
            plain.chunk[by_source], before
        )
        np.testing.assert_allclose(moved, np.broadcast_to((after - before)[:, None], moved.shape), atol=1e-3)
        shifts.append(after - before)
        return result

    monkeypatch.setattr(ShiftedLoss, "_errors", compare)
    api.train(api.settings(*BRIEF, "algo.train_backbone=true"))
    assert np.abs(np.concatenate(shifts)).max() > 1
