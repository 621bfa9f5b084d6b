import json
import signal
from pathlib import Path

import numpy as np
import pytest
from lerobot.datasets.lerobot_dataset import LeRobotDataset

from support.commands import run_command
from support.models import load

TOY = ("env=gym", "env.id=support.toy:Toy-v0")
EXPERTS = """
def push(env, observation):
    return [9 if observation["agent_pos"][1] > 0 else -1, 0]

def retreat(env, observation):
    return [-1, 0]

def short(env, observation):
    return [1]

class Ramp:
    steps = 0

    def __call__(self, env, observation):
        self.steps += 1
        return [self.steps / 2, 0]
"""


@pytest.fixture(autouse=True)
def _experts(tmp_path, monkeypatch):
    (tmp_path / "my_experts.py").write_text(EXPERTS)
    monkeypatch.syspath_prepend(tmp_path)


def columns(folder):
    table = LeRobotDataset("local/x", folder).hf_dataset.remove_columns("observation.images.top")
    return table.with_format("numpy")[:]


@pytest.mark.slow
def test_a_function_gives_its_successes_and_a_starter_learns_from_them(tmp_path):
    assert run_command("demos", [*TOY, "expert=my_experts:push", "episodes=5", "dir=data"]) == 0
    table = columns(tmp_path / "data")
    assert table["next.success"].sum() == len(set(table["episode_index"])) == 5
    assert np.unique(table["action"], axis=0).tolist() == [[3, 0]]  # as the env's range allows

    assert run_command("starter", ["dataset=data", "expert_steps=2", "chunk_size=4", "n_action_steps=4", "dir=s"]) == 0
    starter = load(tmp_path / "s")
    assert (starter.action_size, list(starter.config.image_features)) == (2, ["observation.images.top"])
    np.testing.assert_allclose(starter.checkpoint.processors.stats["action"]["mean"], [3, 0])
    assert run_command("check", [*TOY, "policy.path=s", "env.workers=0", "episodes=2"]) == 0


def test_a_class_starts_afresh_in_each_episode(tmp_path):
    assert run_command("demos", [*TOY, "expert=my_experts:Ramp", "episodes=2", "dir=data"]) == 0
    table = columns(tmp_path / "data")
    np.testing.assert_allclose(table["action"][:, 0], (table["frame_index"] + 1) / 2)


def test_a_checkpoint_gives_its_successes(tiny, tmp_path):
    assert run_command("demos", [*TOY, f"policy.path={tiny}", "episodes=3", "dir=data"]) == 0
    table = columns(tmp_path / "data")
    last = table["next.success"].ravel().astype(bool)
    assert last.sum() == 3
    assert (table["observation.state"][last, 0] + 0.3 * table["action"][last, 0] > 1).all()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ([], "no scripted expert"),
        (["expert=my_experts:retreat"], "only 0 of 50"),
        (["expert=my_experts:short"], "2 finite numbers"),
        (["expert=my_experts:absent"], "Cannot import"),
        (["aim_error=0.01"], "so101 envs only"),
        (["expert=my_experts:push", "policy.path=starter"], "only one"),
    ],
)
def test_an_expert_that_cannot_work_leaves_nothing_behind(settings, cause, refused, tmp_path):
    assert cause in refused("demos", *TOY, *settings, "dir=data")
    assert not (tmp_path / "data").exists()


def test_a_starter_needs_a_dataset_and_a_backbone_that_fit(refused):
    assert "meta/info.json" in refused("starter", "dataset=.")
    assert run_command("demos", [*TOY, "expert=my_experts:push", "episodes=1", "dir=data"]) == 0
    assert "only 1 episodes" in refused("starter", "dataset=data", "episodes=2")
    assert "for this robot" in refused("starter", "dataset=data", "backbone=starter")


def test_a_recording_that_was_stopped_leaves_no_half_dataset_and_runs_again(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(
            "flowrl.commands.demos.sum",
            lambda episodes: next(episodes) and signal.default_int_handler(signal.SIGINT, None),
            raising=False,
        )
        assert run_command("demos", ["episodes=2", "dir=data"]) == 130
    assert run_command("demos", ["episodes=1", "dir=data"]) == 0
    assert json.loads(Path("data/meta/info.json").read_text())["total_episodes"] == 1
