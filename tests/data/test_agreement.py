"""A dataset, a checkpoint and an env are held against each other."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from flowrl import api
from flowrl.adapters.settings import PolicyConfig
from flowrl.base.errors import FlowRLError
from flowrl.checkpoints.locate import starter_folder
from flowrl.config import build
from flowrl.envs.so101.settings import SO101Config
from flowrl.envs.so101.units import arm_units
from support import datasets
from support.commands import run_command

SHORT = ["env.workers=0", "env.batch=1", "train.iterations=0", "eval.episodes=1", "eval.validation_episodes=0"]
SHORT += ["eval.zero_noise=false", "run.loggers=[tensorboard]"]


def loss(root, *others):
    """On the held-out demonstrations, before any training."""
    shutil.rmtree("run", ignore_errors=True)
    api.train(api.settings(*SHORT, f"demos.dataset={root}", "demos.stride=4", "run.dir=run", *others))
    events = EventAccumulator("run").Reload()
    return events.Scalars("demos/held_out_loss")[0].value if events.Tags()["scalars"] else 0.0  # of a single episode


def to(units):
    return lambda joints: arm_units(units).from_radians(arm_units("degrees").to_radians(joints))


@pytest.mark.slow
def test_what_can_be_converted_gives_the_clean_datasets_loss(recorded, picks, warnings):
    clean = loss(recorded)
    assert "Warning" not in warnings()
    datasets.edit_joints(picks, to("radians"))
    datasets.reorder(picks, (2, 5, 1, 0, 3, 4))
    assert loss(picks) == pytest.approx(clean, rel=1e-3)
    assert "from radians to degrees" in warnings()


def test_range_units_are_not_guessed_and_can_be_declared(recorded, picks):
    datasets.edit_joints(picks, to("range"))
    with pytest.raises(FlowRLError, match=r"demos\.units=range"):
        loss(picks, f"policy.stats={recorded}")
    assert loss(picks, "demos.units=range") == pytest.approx(loss(recorded), rel=1e-3)


@pytest.mark.parametrize(
    "calibration",
    [lambda joints: 2048 + 11.4 * joints, lambda joints: joints * (1, -1, 1, 1, 1, 1) + (0, 90, 90, 0, -90, 0)],
    ids=["ticks", "lerobot's first"],
)
def test_another_calibration_is_refused(picks, calibration):
    datasets.edit_joints(picks, calibration)
    with pytest.raises(FlowRLError, match="calibration"):
        loss(picks)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "setting", "warning"),
    [
        (lambda root: datasets.reword(root, "Grab the tape."), "seed=0", "the instruction 'Grab the tape.'"),
        (lambda root: (root / "meta/tasks.parquet").unlink(), "seed=0", "lost some instructions"),
        (lambda root: datasets.edit_joints(root, lambda j: j * (1, -1, 1, 1, 1, 1)), "seed=0", "in shoulder_lift"),
        (lambda root: None, "desk=realistic", "another first pose"),
        (lambda root: None, "env.image_size=[64,96]", "another shape"),
    ],
)
def test_what_may_be_meant_is_warned_of(picks, change, setting, warning, warnings):
    change(picks)
    loss(picks, setting)
    assert warning in warnings()


def test_slower_recordings_are_resampled_and_may_outlast_the_env(tmp_path, warnings):
    root = datasets.record(tmp_path / "slow", video=False, episodes=2)
    at_30 = loss(root)
    datasets.edit_info(root, lambda info: info.update(fps=15))
    assert loss(root) > 1.5 * at_30
    assert "longer than the env's limit of 112" in warnings()


def test_a_checkpoints_own_dataset_is_found_and_compared(picks, tmp_path, monkeypatch, refused, capsys):
    mine = shutil.copytree(starter_folder(), tmp_path / "mine")
    (mine / "train_config.json").write_text(json.dumps({"dataset": {"repo_id": "me/desk"}}))
    monkeypatch.setattr("flowrl.checkpoints.dataset.HF_LEROBOT_HUB_CACHE", tmp_path / "hub")
    downloaded = shutil.move(picks, tmp_path / "hub/datasets--me--desk/snapshots/abc")
    (downloaded.parents[1] / "refs").mkdir()
    (downloaded.parents[1] / "refs/v3.0").write_text("abc")
    check = ["policy.path=mine", "episodes=1", "env.workers=0"]
    datasets.reword(downloaded, "Grab the tape.")
    assert run_command("check", check) == 0
    assert "training data has the instruction 'Grab the tape.'" in capsys.readouterr().err
    datasets.reorder(downloaded, (1, 0, 2, 3, 4, 5))
    assert "the policy would move the wrong ones" in refused("check", *check)


def test_a_run_tells_the_next_one_its_image_size():
    api.train(api.settings(*SHORT, "env.image_size=[96,128]", "run.dir=run"))
    assert build.env_for(SO101Config(), PolicyConfig("run")).image_size == [96, 128]


def test_a_checkpoint_that_declares_its_channels_last_plays_as_the_clean_one(tmp_path):
    mine = shutil.copytree(starter_folder(), tmp_path / "mine")
    config = json.loads((mine / "config.json").read_text())
    for key in datasets.CAMERAS:
        config["input_features"][key]["shape"] = [64, 64, 3]
    (mine / "config.json").write_text(json.dumps(config))
    ours, clean = (api.train(api.settings(*SHORT, f"policy.path={path}")) for path in ("mine", "starter"))
    assert ours.baseline == clean.baseline


def test_match_gives_no_false_advice_on_a_folded_and_late_arm(capsys):
    desk = ["desk=realistic", "env.desk.delay=10", "env.desk.joint_offsets=[0,4,-4,0,0,0]"]
    assert run_command("demos", [*desk, "episodes=1", "aim_error=0.001", "dir=data"]) == 0
    capsys.readouterr()
    assert run_command("match", ["dataset=data", *desk]) == 0
    said = capsys.readouterr()
    assert "env.desk.delay=10" in said.out
    assert "Warning" not in said.out + said.err


def test_the_starter_names_failures_and_refuses_other_units_than_its_backbones(picks, refused, capsys):
    cloning = ["expert_steps=1", "stride=20"]
    assert run_command("demos", ["episodes=3", "seed=3", "aim_error=0.02", "dir=missing"]) == 0
    assert run_command("starter", ["dataset=missing", *cloning, "dir=start"]) == 0
    assert "of the 3 episodes fail" in capsys.readouterr().err
    datasets.edit_joints(picks, to("radians"))
    assert "other units" in refused("starter", f"dataset={picks}", "backbone=starter", *cloning)


def truncate(pattern):
    def change(root):
        for file in sorted(root.glob(pattern))[:1]:
            file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])

    return change


CHANGES = datasets.ONE_EPISODE | {
    "radians": lambda root: datasets.edit_joints(root, to("radians")),
    "range": lambda root: datasets.edit_joints(root, to("range")),
    "still": lambda root: datasets.edit_joints(root, np.zeros_like),
    "no tasks": lambda root: (root / "meta/tasks.parquet").unlink(),
    "no fps": lambda root: datasets.edit_info(root, lambda info: info.pop("fps")),
    "no video path": lambda root: datasets.edit_info(root, lambda info: info.update(video_path=None)),
    "no wrist": lambda root: datasets.edit_info(root, lambda info: info["features"].pop(datasets.CAMERAS[1])),
    "no names": lambda root: datasets.edit_info(root, lambda info: info["features"]["action"].update(names=None)),
    "25 fps": lambda root: datasets.edit_info(root, lambda info: info.update(fps=25)),
    **{f"half of {name}": truncate(name) for name in ("videos/*/*/*", "data/*/*", "meta/episodes/*/*", "meta/*.json")},
}


@pytest.mark.slow
@settings(max_examples=12, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
@given(st.lists(st.sampled_from(list(CHANGES)), min_size=1, max_size=3, unique=True))
def test_any_dataset_trains_or_is_refused_in_one_line(recorded, tmp_path, names):
    root = tmp_path / "changed"
    shutil.rmtree(root, ignore_errors=True)
    shutil.copytree(recorded, root)
    for name in sorted(names, key=list(CHANGES).index):
        if name != "five joints" or not {"radians", "range"} & set(names):
            CHANGES[name](root)
    try:
        outcome = loss(root, "demos.held_out=0.5")
    except FlowRLError as refusal:
        outcome = str(refusal)
    assert "\n" not in outcome if isinstance(outcome, str) else outcome < 2
