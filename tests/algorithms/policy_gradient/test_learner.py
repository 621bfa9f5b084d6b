import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from flowrl.algorithms.policy_gradient.losses import clipped_loss, pool_log_ratio
from flowrl.algorithms.ppo import CriticEstimator
from flowrl.algorithms.settings import GRPOConfig, PPOConfig
from flowrl.policy.noise.settings import ReinFlowConfig
from support.models import flow, flowrl_actions, load
from support.rollouts import explore, make_learner, update


def ppo(**options):
    return PPOConfig(**{"minibatch": 8, "min_advantage": 0} | options)


def unchanged(adapter, before):
    return all(weight.equal(before[name]) for name, weight in adapter.trained().items())


def gradient(learner, rollout):
    advantages = np.cos(np.arange(len(rollout.prefixes)))
    learner.objective(rollout, next(learner.minibatches(rollout, advantages, np.random.default_rng(0))))
    return learner.gradient.clone()


def test_clipping_by_hand():
    log_ratio = torch.tensor([1.1, 1.5, 0.5, 0.5, 1.5, 5.0]).log().requires_grad_()
    loss, clipped, _ = clipped_loss(log_ratio, torch.tensor([1, 1, 1, -1, -1, -1]), 0.2)
    loss.sum().backward()
    assert loss.tolist() == pytest.approx([-1.1, -1.2, -0.5, 0.8, 1.5, 3])
    assert log_ratio.grad.tolist() == pytest.approx([-1.1, 0, -0.5, 0, 1.5, 0])
    assert clipped.tolist() == [False, True, True, True, True, True]


def test_ratios_per_element_step_and_chunk():
    log_ratio = torch.tensor([1.0, 2, 4, 8, 16, 32, 64, 128]).view(1, 2, 2, 2)
    mask = torch.tensor([True, False]).view(1, 1, 2, 1).expand(1, 2, 2, 2)
    pooled = {name: pool_log_ratio(log_ratio, mask, name) for name in ("element", "step", "chunk")}
    assert {name: values[counted].tolist() for name, (values, counted) in pooled.items()} == {
        "element": [1, 2, 16, 32],
        "step": [3, 48],
        "chunk": [51],
    }


@pytest.mark.parametrize("ratio", ["element", "step", "chunk"])
def test_the_gradient_does_not_depend_on_the_micro_batch(adapter, ratio):
    policy = flow(adapter, ReinFlowConfig(last=0.05))
    rollout, config = explore(policy), ppo(ratio=ratio, minibatch=100)
    whole, single = (gradient(make_learner(policy, config, 2, budget), rollout) for budget in (10, 0))
    assert (whole - single).norm() < 1e-4 * whole.norm()


def test_micro_batches_fit_the_budget(adapter, monkeypatch):
    policy = flow(adapter)
    rollout, learner = explore(policy), make_learner(policy, ppo(minibatch=100))
    gradient(learner, rollout)
    each, sizes, gather = learner.objective.bytes_per_decision, [], rollout.prefixes.gather
    monkeypatch.setattr(rollout.prefixes, "gather", lambda rows: sizes.append(len(rows)) or gather(rows))
    gradient(make_learner(policy, ppo(minibatch=100), micro_batch_gb=3.5 * each / 1e9), rollout)
    assert max(sizes) == 3
    assert each > rollout.prefixes.gather([0]).nbytes


def test_actions_after_the_episodes_end_do_not_count(adapter):
    policy = flow(adapter, ReinFlowConfig(modes=None))
    rollout = explore(policy)
    before = gradient(make_learner(policy, ppo(minibatch=100)), rollout)
    cut = [episode for episode in rollout.episodes if episode.executed[-1] < 4]
    for episode in cut:
        rollout.chain.draw[episode.records[-1].row, :, episode.executed[-1] :] += 0.01
    assert cut
    assert gradient(make_learner(policy, ppo(minibatch=100)), rollout).equal(before)


def test_a_subset_of_the_steps_is_drawn_per_decision(adapter):
    policy = flow(adapter, ReinFlowConfig(last_step=True))
    rollout = explore(policy)
    learner = make_learner(policy, ppo(minibatch=100), train_steps=2)
    first, second = learner.minibatches(rollout, np.ones(len(rollout.prefixes)), np.random.default_rng(0))
    assert {tuple(sorted(row)) for row in first.steps.tolist()} == {(0, 1), (0, 2), (1, 2)}
    both = torch.cat([epoch.steps[epoch.row.argsort()] for epoch in (first, second)], dim=1)
    assert all(set(row) == {0, 1, 2} for row in both.tolist())


def test_small_advantages_are_not_replayed(adapter):
    policy = flow(adapter)
    rollout = explore(policy)
    advantages = np.resize([0.1, -0.9, 0.7], len(rollout.prefixes))
    learner = make_learner(policy, ppo(minibatch=100, min_advantage=0.5))
    replayed = next(learner.minibatches(rollout, advantages, np.random.default_rng(0))).advantage
    assert sorted(replayed.tolist()) == pytest.approx(sorted(advantages[advantages != 0.1]))


def test_only_the_critic_learns_during_its_warm_up(adapter):
    policy = flow(adapter)
    rollout, learner, before = (
        explore(policy, 16),
        make_learner(policy, ppo(critic_warmup=2)),
        adapter.copy_trained(),
    )
    first, second = update(learner, rollout), update(learner, rollout)
    assert unchanged(adapter, before)
    assert second["critic/explained_variance"] > first["critic/explained_variance"]
    update(learner, rollout)
    assert not unchanged(adapter, before)


@pytest.mark.parametrize(("kept", "value"), [(1, 0), (2, 0.5)])
def test_the_critic_goes_on_learning_from_earlier_rollouts(adapter, kept, value):
    episodes = explore(flow(adapter)).episodes
    estimator = CriticEstimator(ppo(keep_iterations=kept, gamma=0, critic_epochs=600, critic_lr=3e-3))
    for reward in (1.0, 0.0):
        estimator(episodes, [np.full(len(each.records), reward) for each in episodes], np.random.default_rng(0))
    inputs = estimator.state_dict()["recent"][-1]["inputs"]
    assert estimator.critic(inputs).mean().item() == pytest.approx(value, abs=0.15)


def test_the_rate_rises_and_falls_within_an_update(adapter, monkeypatch):
    policy = flow(adapter)
    learner, rates = make_learner(policy, ppo(minibatch=1, lr=1e-5, noise_lr=0)), []
    set_lr = learner.optimiser.set_lr
    monkeypatch.setattr(learner.optimiser, "set_lr", lambda lr, extra: rates.append(lr / 1e-5) or set_lr(lr, extra))
    update(learner, explore(policy))
    assert max(rates[0], rates[-1]) < 0.5 < 0.9 < max(rates) <= 1


@pytest.mark.parametrize(("privileged", "inputs"), [(False, 96 + 3 + 1), (True, 96 + 3 + 1 + 5)])
def test_simulator_state_is_optional_for_the_critic(adapter, privileged, inputs):
    policy = flow(adapter)
    rollout, learner = explore(policy), make_learner(policy, ppo(privileged=privileged))
    for episode in rollout.episodes:
        episode.privileged = [np.ones(5, np.float32)] * len(episode.records)
    update(learner, rollout)
    assert learner.estimator.critic.layers[0].in_features == inputs


def test_groups_with_equal_returns_change_nothing(adapter):
    policy = flow(adapter)
    rollout, before = explore(policy, group=4), adapter.copy_trained()
    for episode in rollout.episodes:
        episode.success = episode.held = episode.start.seed == 0
    assert update(make_learner(policy, GRPOConfig(group_size=4)), rollout) == {"train/useful_groups": 0}
    assert unchanged(adapter, before)


@pytest.mark.parametrize("optimizer", ["adam", "muon"])
def test_an_update_favours_what_had_an_advantage(adapter, optimizer):
    policy = flow(adapter)
    rollout = explore(policy, group=4)
    for n, episode in enumerate(rollout.episodes):
        episode.success = episode.held = n % 2 == 0
    update(make_learner(policy, GRPOConfig(group_size=4, optimizer=optimizer, lr=1e-4)), rollout)
    chain, prefix = rollout.chain, rollout.prefixes.gather(list(range(len(rollout.prefixes))))
    change = (policy.log_prob(prefix, chain) - chain.distribution.log_prob(chain.draw)).sum((1, 2, 3))
    won, lost = (
        sum(change[[record.row for record in episode.records]].sum() for episode in rollout.episodes[n::2])
        for n in (0, 1)
    )
    assert won > lost + 1


def test_the_kl_guard_stops_and_pulls_back_a_huge_step(adapter):
    policy = flow(adapter)
    learner = make_learner(policy, ppo(lr=0.05))
    metrics = update(learner, explore(policy))
    assert metrics["update/steps"] == 1
    assert metrics["update/kl"] <= learner.config.kl_limit
    assert learner.lr < 0.005


@pytest.mark.parametrize("lr", [3e-6, 3e-2])
def test_the_step_size_finds_the_kl_target(adapter, lr):
    policy = flow(adapter)
    learner = make_learner(policy, ppo(lr=lr, kl_target=0.02, noise_lr=0))
    reached = [update(learner, explore(policy))["update/kl"] for _ in range(10)]
    assert 0.005 < np.median(reached[-3:]) < 0.06


@pytest.mark.parametrize(("schedule", "share"), [("constant", 1), ("linear", 0.75), ("cosine", 0.8536)])
def test_schedules(adapter, schedule, share):
    policy = flow(adapter)
    rollout, learner = explore(policy), make_learner(policy, ppo(lr=1e-5, schedule=schedule))
    rewards = [np.ones(len(episode.records)) for episode in rollout.episodes]
    metrics = learner.update(rollout, rewards, np.random.default_rng(0), progress=0.25)
    assert metrics["update/lr"] == pytest.approx(1e-5 * share, rel=1e-3)


def test_the_anchor_holds_the_policy_near_its_start(tiny):
    drift = []
    for anchor in (0, 30):
        adapter = load(tiny)
        policy, before = flow(adapter), flowrl_actions(adapter)
        learner = make_learner(policy, ppo(anchor=anchor, kl_target=None, lr=2e-4))
        for _ in range(4):
            update(learner, explore(policy))
        drift.append(np.abs(flowrl_actions(adapter) - before).mean())
    assert drift[1] < 0.6 * drift[0]


@pytest.mark.parametrize("optimizer", ["adam", "muon"])
@pytest.mark.parametrize("fault", ["gradient", "log-ratio"])
def test_a_nan_gradient_or_a_wild_ratio_never_reaches_the_weights(adapter, fault, optimizer):
    policy = flow(adapter)
    rollout, learner, before = (
        explore(policy),
        make_learner(policy, ppo(optimizer=optimizer)),
        adapter.copy_trained(),
    )
    if fault == "gradient":
        hook = adapter.policy.model.action_out_proj.bias.register_hook(lambda grad: grad * math.nan)
        metrics = update(learner, rollout)
        hook.remove()
    else:  # ten sigmas from the old mean and on the new one: a log-ratio of 50
        chain = rollout.chain
        wild = replace(rollout, chain=replace(chain, draw=chain.mean, mean=chain.mean + 10 * chain.std))
        metrics = update(learner, wild)
        assert metrics["faults/wild_ratios"] > 0
    assert metrics["update/steps"] == 0 < metrics["faults/skipped_steps"]
    assert unchanged(adapter, before)
    assert update(learner, rollout)["update/steps"] > 0
    assert all(weight.isfinite().all() for weight in adapter.trained().values())


@pytest.mark.parametrize("anchor", [0, 1])
def test_a_learner_resumes_with_the_anchor_that_it_had(tiny, anchor):
    first, second = (make_learner(flow(load(tiny)), ppo(anchor=anchor, shape_anchor=0)) for _ in range(2))
    state = first.state_dict()
    state["anchor"] = state["anchor"] and {name: weight + 1 for name, weight in state["anchor"].items()}
    second.load_state_dict(state)
    torch.testing.assert_close(second.state_dict()["anchor"] or {}, state["anchor"] or {})
