"""What flowrl plays from a checkpoint is what lerobot would."""

import json
import shutil

import pytest

from flowrl.checkpoints.cameras import match_cameras
from flowrl.checkpoints.locate import locate
from support.commands import run_command, train


def keys(names):
    return [f"observation.images.{name}" for name in names]


@pytest.mark.parametrize(
    ("declared", "renamed", "offered", "fed"),
    [
        ("ab", {"a": "b", "b": "a"}, "ab", "ba"),
        ("abc", {"a": "b", "b": "c", "c": "a"}, "abc", "cab"),
        ("bc", {"a": "b", "b": "c"}, "abc", "ab"),
        ("xy", {"a": "x", "b": "y"}, "xy", "xy"),
        ("xy", {"a": "x", "b": "y"}, "ay", "ay"),
    ],
)
def test_a_saved_rename_map_is_followed_even_where_it_reuses_names(declared, renamed, offered, fed):
    rename_map = dict(zip(keys(renamed), keys(renamed.values()), strict=True))
    assert list(match_cameras(keys(declared), keys(offered), {}, rename_map, ()).values()) == keys(fed)


@pytest.mark.parametrize("named", ["", "checkpoints", "checkpoints/last", "checkpoints/000100"])
def test_a_run_with_averaged_weights_stands_for_those(tiny, tmp_path, named):
    step = tmp_path / "checkpoints/000100"
    live, averaged = (shutil.copytree(tiny, step / name) for name in ("pretrained_model", "pretrained_model_ema"))
    (step.parent / "last").symlink_to(step.name)
    assert (locate(tmp_path / named), locate(live)) == (averaged, live)


def test_before_is_the_checkpoint_as_the_user_has_it(tiny, tmp_path):
    usual = train(tiny, tmp_path / "usual", "train.iterations=0")
    shorter = train(tiny, tmp_path / "shorter", "train.iterations=0", "policy.n_action_steps=1")
    assert usual["baseline"] == shorter["baseline"] != shorter["final"]
    assert run_command("eval", [f"policy.path={tmp_path / 'shorter'}", "deploy.delay=1", "dir=late"]) == 0
    assert json.loads((tmp_path / "late/eval.json").read_text())["deploy"]["delay"] == 1
