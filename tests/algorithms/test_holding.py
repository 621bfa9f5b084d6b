"""What happens after a success: how it is played, measured and labelled."""

import numpy as np
import pytest

from flowrl import api
from flowrl.algorithms.holding import hold_labels
from flowrl.config import build
from flowrl.evaluation.scoring import evaluate
from flowrl.rollout.actors import Recorded
from flowrl.rollout.player import Player
from flowrl.rollout.records import Start
from support.models import load

CHUNK = 16


class Picker:
    """Plays the expert's actions. Well after the success, it adds `afterwards` to them."""

    observes = True
    threads = 1

    def __init__(self, env, afterwards):
        env.reset(seed=0)
        script = env.expert_actions(np.random.default_rng(0))
        self._plan = np.vstack([script, [script[-1]] * 32, script[-1] + np.linspace(0, afterwards, 32)])
        self.step = 0

    def act(self, observations):
        chunk = self._plan.take(self.step + np.arange(CHUNK), axis=0, mode="clip")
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


def test_holds_are_kept_apart_and_labelled_with_the_way_back(player_and_env):
    player, env = player_and_env
    actor = Picker(env, [20, 0, 0, 0, 0, 0])
    (episode,) = player.play(actor, [Start(0, hold=150)]).episodes
    assert [*episode.records, *(hold.record for hold in episode.holds)] == list(range(1, actor.step // CHUNK + 1))
    assert len(episode.records) == len(episode.executed)
    assert 150 <= actor.step - episode.steps < 150 + CHUNK

    adapter = load(None)
    labels = adapter.to_env_units(hold_labels([episode], adapter, player.spec), np.zeros((1, 6), np.float32))
    first = episode.holds[0].last_action
    np.testing.assert_allclose(labels[0], [first] * CHUNK, atol=0.01)
    np.testing.assert_allclose(labels[-1, [0, -1], 0], [first[0] + 20 * 15 / 16, first[0]], atol=0.3)
