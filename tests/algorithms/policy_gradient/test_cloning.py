from types import SimpleNamespace

import numpy as np
import torch

from flowrl.algorithms.optimisers.optimiser import Optimiser
from flowrl.algorithms.policy_gradient.cloning import SelfImitation
from flowrl.base.distributed import World
from flowrl.rollout.settings import MemoryConfig
from support.models import flow
from support.rollouts import explore


def imitation_of(policy, rollout, advantages):
    setup = SimpleNamespace(
        spec=SimpleNamespace(guard=None), adapter=policy.adapter, memory=MemoryConfig(), world=World()
    )
    loss = SelfImitation(setup, weight=1.0, batch=8)
    loss.learn_from(rollout, advantages)
    optimiser = Optimiser(policy.adapter, World())
    optimiser.terms.append(loss)
    return optimiser


def test_the_policy_comes_to_play_the_one_chunk_that_did_well_from_any_noise(adapter):
    policy = flow(adapter)
    rollout = explore(policy)
    good, *others = (record for episode in rollout.episodes for record in episode.records)
    optimiser = imitation_of(policy, rollout, np.array([0.5, *[-1.0] * len(others)]))

    def distance():
        latent = torch.randn(16, *policy.latent_shape, generator=torch.Generator().manual_seed(0))
        chunks, _ = policy.sample(rollout.prefixes.gather([good.row] * 16), latent)
        return (chunks - torch.from_numpy(good.chunk)).abs().mean()

    before = distance()
    rng = np.random.default_rng(0)
    for step in range(60):
        optimiser.set_lr(1e-2 * (1 - step / 60))
        optimiser.descend(rng, 1.0)
    assert distance() < before / 2


def test_nothing_is_imitated_if_nothing_did_better_than_expected(adapter):
    policy = flow(adapter)
    rollout = explore(policy)
    optimiser = imitation_of(policy, rollout, -np.ones(len(rollout.prefixes)))
    assert optimiser.begin(np.random.default_rng(0)) == {"loss/self_imitation": 0}
    assert not optimiser.gradient.any()
