"""A program that was written against the second release keeps working, and is told where things have gone."""

import importlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch

from flowrl import api
from flowrl.config import choices
from support.commands import toy_arguments
from support.models import load

NAMES = Path(__file__).with_name("names_0.2.txt")


def test_every_name_can_still_be_imported():
    lines = [line.split() for line in NAMES.read_text().splitlines()]
    found = ((importlib.import_module(module), names) for module, *names in lines)
    assert not [(module.__name__, name) for module, names in found for name in names if not hasattr(module, name)]


def test_an_old_path_warns():
    with pytest.warns(DeprecationWarning, match="flowrl.algorithms.coaching.network.Coach has moved"):
        from flowrl.algorithms.coaching.network import Coach  # noqa: F401


def test_a_users_algorithm_on_its_base_class_still_trains(tiny, tmp_path, monkeypatch):
    from flowrl.algorithms.teaching.label_loss import Labels
    from flowrl.algorithms.teaching.replay import Witness
    from flowrl.algorithms.teaching.teacher import Teacher, TeachingConfig
    from flowrl.rollout.actors import FlowActor

    @dataclass
    class ForwardConfig(TeachingConfig):
        pass

    class Exploring(FlowActor):
        def decide(self, observations, prefix, latent):
            return self.sampler(prefix, latent, None)[0] + 0.1

    class Forward(Teacher):
        def collect(self, starts, iteration, stop):
            self.replay.experience.begin(iteration.number)
            actor = Witness(Exploring(self.sampler), self.replay, lambda observations: observations.time_used)
            return self._setup.player.play(actor, starts, stop, rewarded=True, steps=8)

        def learn(self, rollout, iteration):
            assert all(len(episode.rows) == len(episode.chosen) <= 2 for episode in rollout.episodes)
            looks = self.replay.keep(rollout.episodes, [True] * len(rollout.episodes), iteration.number)
            return self.teach(
                Labels(looks.row, 2 * torch.ones_like(looks.chunk), looks.executed, looks.reward), iteration
            )

    monkeypatch.setitem(choices.CHOICES["algo"], "forward", choices.Choice(ForwardConfig, Forward))
    config = api.settings(*toy_arguments(tiny, tmp_path / "run", "train.iterations=1", "eval.episodes=12"))
    config.algo = ForwardConfig(teach_steps=10, teach_lr=0.02)
    summary = api.train(config)
    assert summary.baseline.successes < summary.final.successes == 12


def test_a_users_actor_still_appends_to_its_episodes():
    from flowrl.rollout.player import Player
    from flowrl.rollout.records import Start
    from flowrl.simulation.pool import EnvPool
    from support.toy import toy

    class Backwards:
        looks, threads = False, None

        def act(self, observations):
            for episode, time_used in zip(observations.episodes, observations.time_used, strict=True):
                episode.observed.append(time_used[0])
            return -np.ones((len(observations.episodes), 4, 2), np.float32)

    with EnvPool(toy()) as pool:
        (episode,) = Player(pool).play(Backwards(), [Start(0)]).episodes
    assert episode.observed == pytest.approx([0, 0.4, 0.8])


@pytest.mark.parametrize("release", [1, 2])
def test_either_releases_way_to_clone_still_works(tiny, tmp_path, release):
    from flowrl.simulation.demonstrations import demonstrate
    from flowrl.starter.cloning import Course, Frames, clone_expert
    from flowrl.starter.workshop import Workshop
    from support.toy import toy

    adapter = load(tiny)
    frames = Frames([demonstrate(toy()(), 0, expert=lambda *_: lambda _: [1.5, -2.5])], 6)
    assert frames.batch(torch.tensor([0]))["observation.images.top"].shape == (1, 3, 64, 64)
    before, schedule = adapter.copy_trained(), [2] if release == 1 else [Course(2), Workshop(tmp_path)]
    clone_expert(adapter.policy, adapter.checkpoint.processors.pre, frames, *schedule)
    assert not any(weight.equal(before[name]) for name, weight in adapter.trained().items())
