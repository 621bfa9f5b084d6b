import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from flowrl.algorithms.policy_gradient.advantages import group_advantages
from flowrl.algorithms.ppo import Transitions
from flowrl.rewards.returns import env_rewards, potential_differences
from flowrl.rewards.settings import EnvReward
from flowrl.rollout.records import Episode, Start
from support.models import flow
from support.rollouts import explore

numbers = st.floats(-2, 2)
decisions = st.lists(st.tuples(numbers, numbers), min_size=1, max_size=12).map(lambda pairs: np.array(pairs).T)


def gae(rewards, values, gamma, lam):
    return Transitions.of(torch.empty(len(values), 0), rewards).advantages(torch.tensor(values), gamma, lam).numpy()


def advantages(episode, values):
    return gae(env_rewards(EnvReward(), [episode], 0.9), values, 0.9, 0.5).tolist()


def episode(executed, success):
    return Episode(Start(0), 0, success=success, held=success, executed=executed, potentials=[0.0] * len(executed))


def test_gae_on_success():
    # Errors: 0.9 * 0.6 - 0.5 = 0.04, 0.9 * 0.8 - 0.6 = 0.12, 1 - 0.8 = 0.2. Each passes on 0.45 of itself.
    assert advantages(episode([4, 4, 4], True), [0.5, 0.6, 0.8]) == pytest.approx([0.1345, 0.21, 0.2])


def test_gae_at_the_time_limit_bootstraps_from_nothing():
    # Errors: 0.9 * 0.4 - 0.5 = -0.14, then -0.4.
    assert advantages(episode([4, 4], False), [0.5, 0.4]) == pytest.approx([-0.32, -0.4])


def test_gae_when_the_episode_ends_inside_a_chunk():
    # Errors: 0.9 * 0.7 - 0.2 = 0.43, then 0.3, however little of the last chunk ran.
    assert advantages(episode([4, 1], True), [0.2, 0.7]) == pytest.approx([0.565, 0.3])


@given(st.lists(decisions, min_size=1, max_size=3), st.floats(0, 1))
def test_gae_spans_monte_carlo_and_one_step_and_keeps_episodes_apart(episodes, gamma):
    rewards = [each for each, _ in episodes]
    values = np.concatenate([each for _, each in episodes])
    returns = [np.polyval(each[n:][::-1], gamma) for each in rewards for n in range(len(each))]
    one_step = np.concatenate([r + gamma * np.append(v[1:], 0) for r, v in episodes])
    np.testing.assert_allclose(gae(rewards, values, gamma, 1) + values, returns, atol=1e-4)
    np.testing.assert_allclose(gae(rewards, values, gamma, 0) + values, one_step, atol=1e-4)


@given(st.lists(numbers, min_size=1, max_size=12), st.floats(0, 1))
def test_shaping_changes_a_return_only_by_the_starts_potential(potentials, gamma):
    assert np.polyval(potential_differences(potentials, gamma)[::-1], gamma) == pytest.approx(-potentials[0], abs=1e-9)


def test_dense_and_shaped_rewards():
    played = Episode(
        Start(0), 0, success=True, held=True, executed=[4, 2], env_rewards=[2.0, 1.0], potentials=[0.2, 0.5]
    )
    assert env_rewards(EnvReward(dense=True), [played], 0.9)[0].tolist() == [2, 1]
    assert env_rewards(EnvReward(shaping=2), [played], 0.9)[0].tolist() == pytest.approx([0.5, 0])


def test_groups_are_judged_apart_and_equal_ones_add_nothing():
    result = group_advantages(np.array([1, 0, 0.1, 0.1, 0.1, 5]), np.array([7, 7, 3, 3, 3, 9]))
    assert result.tolist() == [1, -1, 0, 0, 0, 0]


@given(st.lists(st.tuples(numbers, st.integers(0, 3)), min_size=1, max_size=20))
def test_group_advantages_are_finite_and_centred(pairs):
    returns, groups = np.array(pairs).T
    result = group_advantages(returns, groups)
    assert all(abs(result[groups == group].sum()) < 1e-6 for group in groups)


def test_a_group_shares_its_start_but_not_its_noise(adapter):
    first, second = explore(flow(adapter), episodes=2, group=2).episodes
    np.testing.assert_allclose(first.records[0].features, second.records[0].features, atol=1e-6)
    assert not np.allclose(first.actions[0][0], second.actions[0][0])
