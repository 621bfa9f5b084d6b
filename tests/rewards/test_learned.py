"""Learned rewards in rollouts and in training, with a user's class as the model."""

import json
import sys

import gymnasium
import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from flowrl.base.errors import FlowRLError
from flowrl.rewards.models.choices import model_identity
from flowrl.rewards.returns import learned_rewards
from flowrl.rewards.scorer import score_episodes
from flowrl.rewards.settings import CustomReward
from flowrl.rewards.verdicts import ModelJudge, verdict_metrics
from flowrl.rollout.records import Episode, Start
from flowrl.simulation.contract import Reset
from flowrl.simulation.simulator import Simulator
from support.commands import run_command, toy_arguments

CUSTOM = ["reward=custom", "reward.target=support.toy.Brightness"]


class Fixed:
    def __init__(self, answer):
        self._answer = answer

    def score(self, frames, instruction):
        return self._answer


def judged(answer, **settings):
    """An episode of three decisions, after the judge, and its rewards at gamma = 0.5."""
    reward = CustomReward(target="support.toy.Brightness", **settings)
    judge = ModelJudge(reward, Fixed(answer))
    frames = [{"observation.image": np.zeros((2, 2, 3), np.uint8)}] * 4
    episode = Episode(
        Start(0), 0, success=True, executed=[4, 4, 2], records=[7, 8, 9], env_rewards=[9] * 3, frames=frames
    )
    judge([episode])
    return episode, learned_rewards(reward, [episode], 0.5)[0].tolist()


def test_an_episode_ends_with_1_where_its_score_first_reaches_the_threshold():
    episode, rewards = judged({"success": [0.9, 0.1, 0.7, 0.9]}, threshold=0.7)  # no decision leads to the first frame
    assert (episode.verdict, episode.records, rewards) == (True, [7, 8], [0, 1])
    episode, rewards = judged({"success": [0.9, 0.1, 0.6, 0.6]}, threshold=0.7)
    assert (episode.verdict, episode.records, rewards) == (False, [7, 8, 9], [0, 0, 0])


def test_progress_enters_as_a_potential_difference_and_can_stand_in_for_success():
    _, rewards = judged({"success": [0] * 4, "progress": [0.2, 0.4, 0.4, 0.8]}, progress_weight=10)
    assert rewards == pytest.approx([0, -2, 0])
    _, rewards = judged(torch.tensor([0, 0.25, 0.75, 0]))
    assert rewards == pytest.approx([0.125, 1.125])


def test_a_nan_score_sets_the_episode_aside():
    assert "NaN" in judged([0, np.nan, 0, 0])[0].fault


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (0.5, r"shape \(\)"),
        (None, r"shape \(\)"),
        ([0, 1], r"shape \(2,\)"),
        ([0, 0, 0, 7], r"progress of \[7"),
        ({"reward": [0] * 4}, "the keys"),
        ({"success": "yes"}, "not numbers"),
    ],
)
def test_a_wrong_answer_is_refused_with_the_right_form(answer, message):
    with pytest.raises(FlowRLError, match=f"Fixed returned.*{message}.*4 numbers from 0 to 1"):
        judged(answer)


def test_score_batch_is_used_where_a_class_has_it():
    class Batched(Fixed):
        def score_batch(self, episodes, instructions):
            return [[1 / len(episodes)]] * len(episodes)

    scores = score_episodes(Batched([0]), [{"top": np.zeros((1, 2, 2, 3))}] * 2, ["a", "b"])
    assert [each.success.tolist() for each in scores] == [[0.5], [0.5]]


def test_the_truth_is_logged_beside_the_verdict():
    pairs = [(True, True)] * 4 + [(True, False)] * 3 + [(False, True)] * 2 + [(False, False)]
    episodes = [Episode(Start(0), 0, verdict=verdict, success=truth) for verdict, truth in pairs]
    shares = {"model_success": 0.7, "true_success": 0.6, "agreement": 0.5, "false_success": 0.3, "missed_success": 0.2}
    assert verdict_metrics(episodes, True) == {f"reward/{name}": share for name, share in shares.items()}
    assert verdict_metrics(episodes, False) == {"reward/model_success": 0.7}


def test_a_verdict_that_comes_before_the_success_is_a_false_one():
    episode = Episode(Start(0), 0, success=True, executed=[4] * 3, succeeded=[False, False, False, True])
    episode.frames = [{"observation.image": np.zeros((2, 2, 3), np.uint8)}] * 4
    ModelJudge(CustomReward(target="unused"), Fixed([0, 1, 1, 1]))([episode])
    assert verdict_metrics([episode], True)["reward/false_success"] == 1


@pytest.mark.parametrize("changed", ["weights/deep/a.bin", "my_helper.py"])
def test_a_custom_models_identity_covers_its_folders_and_the_code_beside_it(tmp_path, monkeypatch, changed):
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("my_model", "my_helper"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    (tmp_path / "weights/deep").mkdir(parents=True)
    (tmp_path / "weights/deep/a.bin").write_text("1")
    (tmp_path / "my_helper.py").write_text("def score(self, frames, instruction): ...")
    (tmp_path / "my_model.py").write_text("from my_helper import score\nclass Mine: score = score")
    reward = CustomReward(target="my_model.Mine", options={"parts": {"first": "weights"}, "here": "."})
    before = model_identity(reward)
    (tmp_path / "unrelated.txt").touch()
    assert model_identity(reward) == before
    (tmp_path / changed).write_text("2")
    assert model_identity(reward) != before


@pytest.mark.parametrize("play_on", [False, True])
def test_the_judge_gets_the_last_frame_and_success_need_not_end_an_episode(play_on):
    simulator = Simulator(lambda: gymnasium.make("flowrl/SO101Pick-v0"))
    buffers = {f"observation.images.{name}": np.zeros((64, 64, 3), np.uint8) for name in ("front", "wrist")}
    simulator.execute(Reset(0, observes_the_end=True, play_on=play_on), buffers)
    script = simulator.env.unwrapped.expert_actions(np.random.default_rng(0))
    opened = script[-1] + [0, 0, 0, 0, 0, 40]
    report = simulator.execute(np.concatenate([script, [script[-1]] * 16, [opened] * 112]), buffers)
    assert (report.done, report.success) == (True, True)
    assert (report.steps == 112, report.goal_met) == (play_on, not play_on)
    assert np.array_equal(buffers["observation.images.wrist"], simulator.env.unwrapped.observe()["pixels"]["wrist"])


@pytest.mark.slow
def test_training_on_a_models_reward_does_not_depend_on_the_envs_success(tiny, tmp_path, capsys):
    def train(name, *others):
        assert run_command("train", toy_arguments(tiny, tmp_path / name, *CUSTOM, *others)) == 0
        return load_file(tmp_path / name / "last/model.safetensors"), json.loads(
            (tmp_path / name / "summary.json").read_text()
        )

    weights, summary = train("with")
    blind_weights, blind_summary = train("without", "+env.kwargs={success_key:hidden}")
    assert all(weights[name].equal(blind_weights[name]) for name in weights)
    assert any(not tensor.equal(weights[name]) for name, tensor in load_file(tiny / "model.safetensors").items())
    assert (summary["final"]["judged_by"], blind_summary["final"]["judged_by"]) == ("env", "model")
    assert capsys.readouterr().out.count("by the reward model's verdict") == 2
    agreement = EventAccumulator(str(tmp_path / "with")).Reload().Scalars("reward/agreement")
    assert np.mean([point.value for point in agreement]) > 0.7
    assert "reward/agreement" not in blind_summary["history"][-1]


def test_a_model_that_is_fooled_shows_as_false_successes(tiny, tmp_path, capsys):
    arguments = toy_arguments(tiny, "run", *CUSTOM, "+reward.options={line:0}")
    assert run_command("check", [*arguments, "episodes=16"]) == 0
    report = capsys.readouterr().out
    assert "model_success 100%" in report
    assert "often disagrees" in report


def test_a_run_does_not_resume_with_another_reward_model(tiny, tmp_path, monkeypatch, refused):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "mine.py").write_text("from support import toy\nclass Mine(toy.Brightness): ...\n")
    arguments = toy_arguments(tiny, "run", "reward=custom", "reward.target=mine:Mine", "train.iterations=0")
    assert run_command("train", arguments) == 0
    assert run_command("train", [*arguments, "run.resume=true", "reward.batch_size=3"]) == 0
    (tmp_path / "mine.py").write_text("from support import toy\nclass Mine(toy.Brightness): 'changed'\n")
    assert "the reward model's fingerprint was" in refused("train", *arguments, "run.resume=true")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["reward=custom"], "Set reward.target"),
        (["reward=custom", "reward.target=nowhere.Model"], "Cannot import reward.target"),
        (["reward=custom", "reward.target=support.toy.Toy"], "not a class with a method score"),
        ([*CUSTOM, "+reward.options={lime:1}"], "reward.options do not fit"),
        ([*CUSTOM, "reward.threshold=2"], "reward.threshold=2.0 is impossible"),
        ([*CUSTOM, "reward.device=tpu"], "reward.device=tpu"),
        (["reward=classifier", "reward.path=starter"], "holds no reward_classifier: its type is 'smolvla'"),
        (["reward=topreward", "reward.path=absent"], "absent does not exist"),
    ],
)
def test_bad_settings_are_refused(tiny, tmp_path, refused, arguments, message):
    assert message in refused("train", *toy_arguments(tiny, "run", *arguments))
    assert not (tmp_path / "run").exists()
