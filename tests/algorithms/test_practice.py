"""The teacher's learner, and where practice tries again."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from flowrl import api
from flowrl.algorithms.coach.actors import Practised, TeacherActor
from flowrl.algorithms.coach.practice import Practice
from flowrl.algorithms.coach.residual_ppo import ResidualPPO, Transitions
from flowrl.algorithms.coach.schedule import Schedule
from flowrl.algorithms.coach.teacher import Examples, Teacher
from flowrl.config import build
from flowrl.rollout.player import Player, TimeLimits
from flowrl.rollout.records import Episode, Start

RECORD = Practised(np.zeros(1, np.float32), np.zeros(1, np.float32), np.zeros(1, np.float32), 0.0)


def episode(decisions, success=False, abandoned=False):
    return Episode(Start(0), 0, success=success, abandoned=abandoned, time_limit=40, records=[RECORD] * decisions)


def test_advantages_are_each_episodes_own_gae():
    lengths, successes = [7, 1, 10, 3], [True, False, False, True]
    values = torch.rand(sum(lengths), generator=torch.Generator().manual_seed(0))
    found = Transitions.of(list(map(episode, lengths, successes)), chunk=4).advantages(values, lam=0.3)
    for ours, own, success in zip(found.split(lengths), values.split(lengths), successes, strict=True):
        rewards = np.append(np.zeros(len(own) - 1), success)
        errors = rewards + 0.7**0.1 * np.append(own[1:], 0) - own.numpy()
        expected = [np.polyval(errors[first:][::-1], (0.7 * 0.3) ** 0.1) for first in range(len(own))]
        np.testing.assert_allclose(ours, expected, atol=1e-5)


def test_an_abandoned_episode_is_worth_what_the_critic_said_and_is_no_failure():
    transitions = Transitions.of([episode(2, abandoned=True), episode(1)], chunk=40)
    advantages = transitions.advantages(torch.tensor([0.5, 0.95, 0.2]), lam=1)
    assert advantages.tolist() == pytest.approx([0.7 * 0.95 - 0.5, 0, -0.2])


@pytest.fixture(scope="module")
def arm():
    """A teacher that was never cloned, and so fails, with the means to practise for five decisions."""
    config = api.settings("env=so101_pick", "env.workers=0", "env.batch=2")
    with build.pool(build.env_for(config.env, config.policy)) as pool:
        adapter = build.adapter(config.policy, pool.spec)
        schedule = Schedule(None)
        schedule.limits = TimeLimits(others=5 * adapter.executed)
        teacher = Teacher(6 + pool.spec.privileged_size + 8, 6, adapter.executed, 6)
        yield teacher, adapter, Player(pool).for_practice(), schedule


def test_failures_are_tried_again_from_before_the_blamed_decision_and_counted_apart(arm, monkeypatch):
    teacher, adapter, player, schedule = arm
    practice = Practice(teacher, adapter, player, schedule, episodes=5, seed=0)
    practice.successes = [0.0]
    blame = torch.tensor([0.0, 0, 0, -1, 0])
    monkeypatch.setattr(practice._ppo, "update", lambda rows, _: blame.repeat(len(rows))[: len(rows)])
    played = []
    play = player.play
    monkeypatch.setattr(player, "play", lambda *a, **k: played.append(play(*a, **k)) or played[-1])
    for _ in range(2):
        practice.round(np.random.default_rng(len(played)))
    first, second = ([each.start for each in rollout.episodes] for rollout in played)
    assert [start.snapshot for start in [*first, *second[:2]]] == [None] * 7
    assert [(start.seed, start.snapshot.step) for start in second[2:]] == [
        (first[n].seed, 2 * adapter.executed) for n in (4, 4, 3)
    ]
    assert len(set(second)) == 5


@pytest.mark.parametrize(("logit", "decisions"), [(-5.0, 1), (0.0, 4), (5.0, 1)])
def test_only_a_retry_is_abandoned_and_only_when_the_critic_is_sure(arm, monkeypatch, logit, decisions):
    teacher, adapter, player, schedule = arm
    monkeypatch.setattr(teacher, "value_logit", lambda inputs, _: torch.full((len(inputs),), logit))
    actor = TeacherActor(teacher, adapter, None, explores=True)
    (whole,) = player.play(actor, [Start(0)], limits=schedule.limits, saves=True).episodes
    (retry,) = player.play(actor, [Start(0, snapshot=whole.snapshots[1])], limits=schedule.limits).episodes
    assert (len(whole.executed), whole.abandoned) == (5, False)
    assert (len(retry.executed), retry.abandoned) == (decisions, bool(logit))
    assert len(retry.records) == decisions + retry.abandoned


@pytest.mark.parametrize(("curve", "rounds"), [([0.5, 0.8, 0.95], 3), ([0.5] * 50, 12), (np.arange(50) / 60, 40)])
def test_the_first_practice_ends_when_the_teacher_is_good_or_has_stopped_improving(curve, rounds):
    record = []
    for _ in Schedule(None).rounds(record):
        record.append(curve[len(record)])
    assert len(record) == rounds


def test_an_action_of_which_only_the_sign_counts_is_explored_more():
    teacher = Teacher(inputs=10, state_size=2, positions=4, joints=3, sign_actions=[2])
    teacher.sigma.fill_(0.04)
    inputs = torch.zeros(1, 10)
    shift = teacher(inputs, torch.tensor([[1.0, 1, 1, 0, 0, 0]])) - teacher.base_chunk(inputs)
    assert shift[0, -1].tolist() == pytest.approx([0.04, 0.04, 0.15])


@pytest.mark.parametrize(("successes", "kept", "rounds"), [([0.95], 0, 2), ([0.8, 0.5], 1, 12)])
def test_a_good_clone_is_kept_and_practises_little_and_otherwise_the_last_is(arm, monkeypatch, successes, kept, rounds):
    teacher, adapter, player, schedule = arm
    practice = Practice(copy.deepcopy(teacher), adapter, player, schedule, episodes=2, seed=0)
    scores = iter(successes)
    monkeypatch.setattr(practice, "_play", lambda *_, **__: SimpleNamespace(success=next(scores)))
    inputs, chunks = torch.rand(4, len(teacher.mean)), torch.zeros(4, adapter.executed, 6)
    candidates = [Examples(inputs + shift, chunks, torch.ones(4), steps=1) for shift in (0, 10)]
    practice.begin(candidates, 0.05, np.random.default_rng(0))
    torch.testing.assert_close(practice.teacher.mean, candidates[kept].inputs.mean(0))

    record = []
    for _ in schedule.rounds(record, practice.success_as_cloned):
        record.append(0.5)
    assert len(record) == rounds


@pytest.mark.parametrize("rounds_so_far", [2, 9, 10])
def test_a_weak_teacher_goes_on_practising_however_short_its_record(rounds_so_far):
    schedule = Schedule(None)
    schedule.successes = [(0.5, 0.8)]
    assert len(list(schedule.rounds(np.linspace(0.5, 0.9, rounds_so_far).tolist()))) == 6


@pytest.mark.parametrize(("tests", "lr"), [([], 1e-3), ([0.5, 0.8], 1e-3), ([0.95, 0.8], 2.5e-4)])
def test_a_teacher_that_has_once_been_good_learns_more_slowly(arm, monkeypatch, tests, lr):
    teacher, adapter, player, schedule = arm
    monkeypatch.setattr(schedule, "successes", [(0.5, success) for success in tests])
    practice = Practice(copy.deepcopy(teacher), adapter, player, schedule, episodes=2, seed=0)
    practice.round(np.random.default_rng(0))
    assert practice.state_dict()["optimiser"]["param_groups"][0]["lr"] == lr


def test_a_resumed_teacher_still_learns_from_its_earlier_episodes(arm, monkeypatch):
    teacher, adapter, player, schedule = arm
    first, resumed = (Practice(copy.deepcopy(teacher), adapter, player, schedule, episodes=2, seed=0) for _ in range(2))
    first.round(np.random.default_rng(0))
    resumed.load_state_dict(first.state_dict())
    seen = []
    monkeypatch.setattr(resumed._ppo, "update", lambda rows, _: seen.append(rows) or torch.zeros(len(rows)))
    resumed.round(np.random.default_rng(1))
    assert seen[0].is_last.sum() == 4


@pytest.mark.parametrize(("success", "kept"), [(True, 0.99), (False, 1)])
def test_a_weight_that_no_gradient_holds_decays_but_only_while_there_is_success_to_learn_from(success, kept):
    teacher = Teacher(inputs=1, state_size=1, positions=1, joints=1)
    unused = teacher.residual[0].weight  # its input is always zero
    before = unused.detach().clone()
    ResidualPPO(teacher).update(Transitions.of([episode(3, success), episode(3)], chunk=4), np.random.default_rng(0))
    torch.testing.assert_close(unused, kept * before, rtol=1e-3, atol=0)
