"""Files as each format version wrote them, which every later flowrl has to open. Add versions; never rewrite one."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from flowrl import api
from flowrl.checkpoints.locate import starter_folder
from flowrl.config import build
from flowrl.config.schema import read_run
from flowrl.reports.summary import Summary
from flowrl.rewards.scorer import score_episodes
from flowrl.rewards.settings import RobometerReward
from flowrl.simulation.env_files import files_of
from flowrl.simulation.plugin import plugin_for
from support.commands import run_command

RUN = [
    *["run.dir=run", "policy.device=cpu", "env.workers=0", "algo.critic_width=8", "algo.critic_warmup=0"],
    *["algo.minibatch=64", "train.episodes=4", "eval.episodes=2", "eval.validation_episodes=0"],
]
SCORE = ["dataset=dataset", "reward=custom", "reward.target=shade.Shade", "stride=2", "cache=cache"]


@pytest.fixture(autouse=True)
def _released(request, tmp_path):
    """Each run stopped after one iteration. The starter's weights stand in for its own, which are lerobot's format."""
    shutil.copytree(Path(__file__).parent / getattr(request, "param", "v1"), tmp_path, dirs_exist_ok=True)
    shutil.copytree(starter_folder(), tmp_path / "run/steps/000001", dirs_exist_ok=True)
    (tmp_path / "run/last").symlink_to("steps/000001")


def test_a_run_resumes(tmp_path):
    before = torch.load(tmp_path / "run/last/rl_state.pt")
    assert read_run(tmp_path / "run").algo.critic_width == 8

    assert run_command("train", [*RUN, "train.iterations=2", "run.resume=true"]) == 0
    after = torch.load(tmp_path / "run/last/rl_state.pt")
    assert after["progress"]["history"][:2] == before["progress"]["history"]
    assert (after["progress"]["episodes"], after["learner"]["estimator"]["fits"]) == (8, 2)


@pytest.mark.parametrize("_released", ["v1", "v2", "v3", "v4"], indirect=True)
def test_a_run_resumes_from_its_own_settings_and_gets_a_verdict(tmp_path, capsys):
    before = Summary.read(tmp_path / "run")
    assert run_command("train", ["run.dir=run", "run.resume=true", "train.iterations=2"]) == 0
    after = Summary.read(tmp_path / "run")
    assert (after.baseline, after.history[:2]) == (before.baseline, before.history)
    assert (after.train_episodes, after.recommended) == (2 * before.train_episodes, "start")
    assert any(read_run(tmp_path / "run").env.limits.values()) == (tmp_path / "run/coach.json").exists()  # since 4
    assert not getattr(read_run(tmp_path / "run").algo, "self_imitation", 0)  # which is newer
    assert "missing" not in capsys.readouterr().err


def test_a_reward_cache_is_found_and_read(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(tmp_path)
    (report,) = tmp_path.glob("cache/*/report.json")
    expected = json.loads(report.read_text())
    report.unlink()
    assert run_command("score", SCORE) == 0
    assert "Scored 0 episodes; 2 were cached" in capsys.readouterr().out
    assert json.loads(report.read_text())["success_auc"] == expected["success_auc"]


def test_a_4_bit_robometer_gives_its_exporters_progress(tmp_path):
    clip = {"front": np.random.default_rng(0).integers(0, 256, (3, 64, 64, 3), np.uint8)}
    (scores,) = score_episodes(build.scorer(RobometerReward(path="nf4", device="cpu")), [clip], ["Pick up the cube."])
    expected = json.loads((tmp_path / "nf4/verification.json").read_text())["progress"]
    assert scores.progress == pytest.approx(expected, abs=0.01)  # bf16 kernels differ between machines


@pytest.mark.parametrize(
    ("_released", "settings"), [("v3", ["env.recordings=desk/recordings"]), ("v4", [])], indirect=["_released"]
)
def test_a_twin_is_read_from_where_it_is_now(tmp_path, settings):
    shutil.copytree(Path(__file__).parent / "v3/desk/recordings", "desk/recordings", dirs_exist_ok=True)
    env = api.settings("env=twin", *settings, config_dir="desk/twin").env
    assert {file.parent for file in files_of(env).values()} == {tmp_path / "desk/twin"}
    recordings = plugin_for(env).demonstrations().recordings({"observation.images.front": (48, 64, 3)}, slice(None))
    assert [each.episode for each in recordings] == [0, 1, 2, 3]


@pytest.mark.parametrize("_released", ["v4"], indirect=True)
def test_a_run_without_an_env_resumes(capsys):
    shutil.copytree(Path(__file__).parent / "v3/desk/recordings", "desk/recordings")
    shutil.copytree(starter_folder(), "offline/steps/000001", dirs_exist_ok=True)
    Path("offline/last").symlink_to("steps/000001")
    assert run_command("train", ["run.dir=offline", "run.resume=true", "train.iterations=2"]) == 0
    assert json.loads(Path("offline/offline.json").read_text())["steps"] == 2
    assert "Resuming after iteration 1" in capsys.readouterr().err
