"""What happens after a success: how it is played, measured and labelled."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from flowrl import api
from flowrl.algorithms.distillation.label_loss import LabelLoss, Labels
from flowrl.algorithms.distillation.overstep import Overstep
from flowrl.algorithms.holding import hold_labels
from flowrl.algorithms.optimisers.optimiser import Optimiser
from flowrl.base.distributed import World
from flowrl.config import build
from flowrl.evaluation.scoring import evaluate
from flowrl.policy.flow import FlowRL
from flowrl.rewards.returns import env_rewards
from flowrl.rewards.settings import EnvReward
from flowrl.rollout.actors import Recorded
from flowrl.rollout.player import Player
from flowrl.rollout.records import Start
from flowrl.simulation.simulator import images_in
from support.models import load

CHUNK = 16


class Picker:
    """Plays the expert's actions. Well after the success, it adds `afterwards` to them."""

    observes = True
    threads = 1

    def __init__(self, env, afterwards, late_by=0):
        env.reset(seed=0)
        script = env.expert_actions(np.random.default_rng(0))
        self.plan = np.vstack([script, [script[-1]] * 32, script[-1] + np.linspace(0, afterwards, 32)])
        self._late_by = late_by
        self.step = 0

    def act(self, observations):
        chunk = self.plan.take(self.step - self._late_by + np.arange(CHUNK), axis=0, mode="clip")
        self.step += CHUNK
        return Recorded(chunk[None], [self.step // CHUNK])


@pytest.fixture(scope="module")
def player_and_env():
    settings = api.settings("env.workers=0", "env.batch=1", "env.image_size=8").env
    with build.pool(settings) as pool:
        yield Player(pool), build.env_factory(settings)().unwrapped


@pytest.mark.parametrize(
    ("afterwards", "holds", "presses"),
    [([0] * 6, True, False), ([0, 0, 0, 0, 0, 40], False, False), ([0, 45, 0, 0, 0, 0], False, True)],
    ids=["still", "lets go", "presses"],
)
def test_what_follows_a_success_is_measured_and_does_not_undo_it(player_and_env, afterwards, holds, presses):
    player, env = player_and_env
    plain = evaluate(player, Picker(env, afterwards), [0]).summary()
    score = evaluate(player, Picker(env, afterwards), [0], hold_seconds=5).summary()
    assert (score.successes, score.seconds_to_success, score.jerk) == (1, plain.seconds_to_success, plain.jerk)
    assert plain.gentleness is None
    gentleness = score.gentleness
    assert (gentleness.held.successes, gentleness.broke_a_limit, gentleness.table_force > 3) == (
        holds,
        presses,
        presses,
    )


def test_a_success_is_rewarded_only_if_it_lasts(player_and_env):
    player, env = player_and_env
    episodes = [player.play(Picker(env, [0] * 5 + [jaw]), [Start(0, hold=150)]).episodes[0] for jaw in (0, 40)]
    assert [episode.success for episode in episodes] == [True, True]
    assert [reward.sum() for reward in env_rewards(EnvReward(), episodes, 1)] == [1, 0]


def test_a_failure_is_measured_for_as_long_as_the_cards_command_runs(player_and_env):
    player, env = player_and_env
    limit = player.spec.max_steps
    pressing = Picker(env, [0, 45, 0, 0, 0, 0], late_by=limit)
    pressing.plan[:, -1] = pressing.plan[0, -1]  # it never closes its jaws
    pressing.plan[50:] = pressing.plan[-1]
    (episode,) = evaluate(player, pressing, [0], hold_seconds=5).episodes
    assert (episode.success, episode.steps, episode.strain.broke_a_limit) == (False, 2 * limit, True)

    (episode,) = evaluate(player, Picker(env, [0] * 6, late_by=limit), [0], hold_seconds=5).episodes
    assert not episode.success
    assert limit < episode.steps < 2 * limit  # it has lifted the cube, but too late


def test_holds_are_kept_apart_and_labelled_with_the_way_back(player_and_env):
    player, env = player_and_env
    actor = Picker(env, [20, 0, 0, 0, 0, 0])
    (episode,) = player.play(actor, [Start(0, hold=150)]).episodes
    assert [*episode.records, *(hold.record for hold in episode.holds)] == list(range(1, actor.step // CHUNK + 1))
    assert len(episode.records) == len(episode.executed)
    assert 150 <= actor.step - episode.steps < 150 + CHUNK

    adapter = load(None)
    labels = adapter.to_env_units(hold_labels([episode], adapter, player.spec), np.zeros((1, 6), np.float32))
    first, last = episode.holds[0], episode.holds[-1]
    np.testing.assert_allclose(labels[[0, -1], -1], [episode.keeping_action] * 2, atol=0.01)
    assert episode.keeping_action[0] == pytest.approx(first.last_action[0], abs=0.1)
    assert labels[-1, 0, 0] == pytest.approx(last.last_action[0] - 20 / 16, abs=0.3)


def test_the_overstep_of_a_chunk_is_what_leads_it_into_the_table(player_and_env):
    player, env = player_and_env
    adapter = load(None)
    states = np.tile(env.reset(seed=0)[0]["agent_pos"], (2, 1))
    path = np.linspace(states, states + np.float32([[0] * 6, [0, 50, 0, 0, 0, 0]]), CHUNK, axis=1)
    chunks = adapter.from_env_units(path, states).requires_grad_()
    overstep = Overstep.of(adapter, player.spec)(chunks)
    assert overstep[0].abs().max() < 1e-4
    assert overstep[1].abs().max() > 0.1
    np.testing.assert_allclose(adapter.to_env_units((chunks - overstep).detach(), states), env.guard(path), atol=0.01)
    assert torch.autograd.grad(overstep.square().sum(), chunks)[0].allclose(2 * overstep)
    assert Overstep.of(adapter, replace(player.spec, guard=None)) is None


def test_a_policy_keeps_to_the_limits_even_where_its_labels_do_not(player_and_env):
    player, env = player_and_env
    seen = env.reset(seed=0)[0]
    states = seen["agent_pos"][None]
    path = np.linspace(states, states + np.float32([0, 45, 0, 0, 0, 0]), CHUNK, axis=1)

    def depth(guard):
        adapter = load(None)
        with torch.no_grad():
            prefix = adapter.prefix_of(images(seen) | {"observation.state": states}, [env.task_description])
        dataset = SimpleNamespace(prefixes=lambda rows: prefix[rows], held_here=lambda rows: rows == 0)
        loss = LabelLoss(adapter, adapter, dataset, 4, 1, Overstep.of(adapter, replace(player.spec, guard=guard)))
        loss.labels = Labels(
            torch.tensor([0]), adapter.from_env_units(path, states), torch.tensor([CHUNK]), torch.ones(1)
        )
        optimiser = Optimiser(adapter, World())
        optimiser.terms.append(loss)
        for step in range(60):
            optimiser.set_lr(3e-3 * (1 - step / 60))
            optimiser.descend(np.random.default_rng(step), 1)
        with torch.no_grad():
            played = adapter.postprocess(FlowRL(adapter).sample(prefix, torch.zeros(1, CHUNK, adapter.padded_size))[0])
        return np.abs(env.guard(played) - played).max()

    assert 3 * depth(player.spec.guard) < depth(None)


def images(seen):
    return {key: np.resize(image, (1, 64, 64, 3)) for key, image in images_in(seen).items()}
