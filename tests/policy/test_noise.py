import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from flowrl.base.errors import FlowRLError
from flowrl.config import build
from flowrl.policy.noise.base import cosine_basis
from flowrl.policy.noise.settings import ReinFlowConfig, SDEConfig, SmoothConfig
from support.models import flow, observations


def test_reinflow_starts_geometric():
    sigma = build.noise(ReinFlowConfig(first=0.1, last=0.002, last_step=True), 10, 4, 2).sigma()
    assert sigma.shape == (10, 2)
    torch.testing.assert_close(sigma[[0, -1], 0], torch.tensor([0.1, 0.002]))
    torch.testing.assert_close(sigma[1:] / sigma[:-1], torch.full((9, 2), 0.02 ** (1 / 9)))


def test_sigma_is_bounded_and_keeps_its_gradient():
    noise = build.noise(SmoothConfig(last=0.1, steps=[-1]), 10, 4, 2)
    noise.raw.data[:] = torch.tensor([[-4.0, 4.0]])
    noise.sigma().sum().backward()
    assert 0.025 < noise.sigma()[0, 0] < 0.026 < 0.39 < noise.sigma()[0, 1] < 0.4
    assert (noise.raw.grad > 0).all()


@given(st.integers(1, 60), st.integers(1, 60))
def test_the_cosine_basis_is_orthonormal(modes, more):
    basis = cosine_basis(modes, modes + more)
    torch.testing.assert_close(basis @ basis.T, torch.eye(modes), atol=2e-5, rtol=0)


@pytest.mark.parametrize("modes", [1, 3])
def test_smooth_noise_has_the_asked_rms_and_stays_in_its_modes(adapter, modes):
    policy = flow(adapter, SmoothConfig(last=0.2, modes=modes, steps=[-1]))
    prefix = adapter.encode(adapter.preprocess(*observations(adapter, 1)))[torch.zeros(500, dtype=int)]
    latent = torch.randn(1, *policy.latent_shape).expand(500, -1, -1)
    added = policy.sample(prefix, latent, torch.randn(500, *policy.eps_shape))[0] - policy.sample(prefix, latent)[0]
    assert added.square().mean().sqrt() == pytest.approx(0.2, rel=0.06)
    assert (cosine_basis(4, 4)[modes:] @ added).abs().max() < 1e-5


def test_padded_dimensions_get_no_noise(adapter):
    policy = flow(adapter, ReinFlowConfig())
    prefix, latent = (
        adapter.encode(adapter.preprocess(*observations(adapter))),
        torch.randn(3, *policy.latent_shape),
    )
    first, second = (policy.sample(prefix, latent, torch.randn(3, *policy.eps_shape))[1].x[:, 1] for _ in range(2))
    assert first[..., 2:].equal(second[..., 2:])
    assert (first[..., :2] != second[..., :2]).all()


def test_sde_by_hand():
    noise, ones = build.noise(SDEConfig(), 10, 1, 1), torch.ones(1, 2, 1, 1)
    mean, std = noise(2 * ones, 3 * ones, torch.tensor([[0, 5]]))
    # t = 1: g^2 = 0.25 / 0.1, so 2 - 0.3 - 0.125 * 2.  t = 0.5: g^2 = 0.25, so 2 - 0.3 - 0.025 * 3.5.
    assert mean.flatten().tolist() == pytest.approx([1.45, 1.6125])
    assert std.flatten().tolist() == pytest.approx([0.5, 0.5 * math.sqrt(0.1)])


@given(st.lists(st.integers(1, 8), min_size=1, max_size=6))
def test_only_executed_actions_count(executed):
    counted = build.noise(ReinFlowConfig(modes=None), 3, 8, 2).counted_modes(torch.tensor(executed))
    assert counted.tolist() == [[True] * n + [False] * (8 - n) for n in executed]
    assert build.noise(SmoothConfig(modes=3), 10, 8, 2).counted_modes(torch.tensor(executed)).all()


def test_a_step_that_the_policy_lacks_is_refused():
    with pytest.raises(FlowRLError, match="from -3 to 2"):
        build.noise(SmoothConfig(steps=[3]), 3, 4, 2)


@pytest.mark.parametrize("noise", [SmoothConfig(steps=[-1]), ReinFlowConfig(last_step=True), SDEConfig(last_step=True)])
def test_the_chain_records_the_noise_that_was_played(adapter, noise):
    policy = flow(adapter, noise)
    prefix = adapter.encode(adapter.preprocess(*observations(adapter)))
    chunk, chain = policy.sample(prefix, torch.randn(3, *policy.latent_shape), torch.randn(3, *policy.eps_shape))
    torch.testing.assert_close(chain.draw[:, -1], policy.noise.to_modes(chunk))


def test_independent_noise_is_played_at_every_position_and_scored_at_its_true_std(adapter):
    policy = flow(adapter, ReinFlowConfig(first=1e-5, last=0.2, modes=1, last_step=True))
    prefix = adapter.encode(adapter.preprocess(*observations(adapter, 1)))[torch.zeros(500, dtype=int)]
    latent = torch.randn(1, *policy.latent_shape).expand(500, -1, -1)
    chunk, chain = policy.sample(prefix, latent, torch.randn(500, *policy.eps_shape))
    torch.testing.assert_close((cosine_basis(4, 4) @ chunk).std(0), torch.full((4, 2), 0.2), rtol=0.15, atol=0)
    assert ((chain.draw - chain.mean) / chain.std)[:, -1].std() == pytest.approx(1, rel=0.1)


def test_steps_that_are_far_quieter_than_the_loudest_are_not_replayed():
    assert build.noise(ReinFlowConfig(first=0.1, last=0.002, last_step=True), 5, 4, 2).replayed_steps == [0, 1]
    assert build.noise(SmoothConfig(), 5, 4, 2).replayed_steps == [0, 1, 2, 3, 4]
