import numpy as np
import pytest
import torch

from flowrl.adapters.stock import StockPolicy
from flowrl.algorithms.optimisers.rounding import Rounding
from flowrl.algorithms.settings import PPOConfig
from support.models import flow, load, save_smolvla
from support.rollouts import explore, make_learner, update


def test_an_update_far_below_the_gap_survives_on_average_and_adds_up():
    torch.manual_seed(1)  # not the seed of the remainders
    start = torch.randn(200_000).mul(0.02).bfloat16().float()
    weight, step = start.clone(), 2e-6 * torch.randn(200_000).sign()
    assert ((start + step).bfloat16().float() - start) @ step < 0.2 * step @ step
    rounding = Rounding({"w": weight}, {"w": torch.bfloat16})
    assert weight.equal(start)
    for count in range(1, 4):
        with rounding.lifted():
            weight += step
        assert weight.equal(weight.bfloat16().float())
        assert (weight - start) @ step / (step @ step) == pytest.approx(count, rel=0.05)


def test_ppo_trains_the_very_weights_that_stock_lerobot_loads(tmp_path):
    adapter = load(save_smolvla(tmp_path / "model", "bfloat16"))
    policy, before = flow(adapter), adapter.copy_trained()
    update(make_learner(policy, PPOConfig(lr=1e-5)), explore(policy))
    loaded = StockPolicy.of(adapter).policy.state_dict()
    rounded = {name for name in before if loaded[name].dtype == torch.bfloat16}
    assert rounded
    assert rounded == adapter.checkpoint.stock_dtypes.keys() & before.keys()
    assert all(loaded[name].float().equal(weight) for name, weight in adapter.trained().items())
    assert all(not loaded[name].float().equal(before[name]) for name in rounded if before[name].ndim == 2)


def test_a_loss_term_joins_an_algorithm_and_is_logged(adapter):
    bias = adapter.policy.model.action_out_proj.bias

    class Raise:
        name, weight = "raise", 1000.0

        def backward(self, rng):
            (-self.weight * bias.sum()).backward()
            return -bias.sum().detach()

    policy, before = flow(adapter), bias.detach().clone()
    learner = make_learner(policy, PPOConfig(lr=1e-5))
    learner.optimiser.terms.append(Raise())
    assert update(learner, explore(policy))["loss/raise"] == pytest.approx(-before.sum().item(), abs=1e-3)
    assert np.all(bias.detach().numpy() > before.numpy())
