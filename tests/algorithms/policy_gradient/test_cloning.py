from types import SimpleNamespace

import numpy as np
import pytest
import torch

from flowrl.algorithms.optimisers.optimiser import Optimiser
from flowrl.algorithms.policy_gradient.cloning import SelfImitation
from flowrl.base.distributed import World
from flowrl.rollout.settings import MemoryConfig
from support.models import flow
from support.rollouts import explore


@pytest.fixture
def imitation(adapter, tmp_path):
    spec = SimpleNamespace(guard=None)
    setup = SimpleNamespace(spec=spec, adapter=adapter, memory=MemoryConfig(), world=World(), folder=tmp_path)
    return lambda: SelfImitation(setup, weight=1.0, batch=8, iterations_kept=2)


def optimiser_of(adapter, loss):
    optimiser = Optimiser(adapter, World())
    optimiser.terms.append(loss)
    return optimiser


def only(number, rollout):
    """Advantages by which one decision did well."""
    return np.where(np.arange(len(rollout.prefixes)) == number, 0.5, -1.0)


def records_of(rollout):
    return [record for episode in rollout.episodes for record in episode.records]


def test_the_policy_comes_to_play_a_chunk_that_did_well_in_an_earlier_rollout(adapter, imitation):
    policy = flow(adapter)
    rollout = explore(policy)
    good = records_of(rollout)[0]
    prefix = rollout.prefixes.gather([good.row] * 16)
    loss = imitation()
    loss.learn_from(rollout, only(0, rollout))
    rollout.prefixes.close()
    later = explore(policy, 2)
    loss.learn_from(later, only(None, later))

    def distance():
        latent = torch.randn(16, *policy.latent_shape, generator=torch.Generator().manual_seed(0))
        return (policy.sample(prefix, latent)[0] - torch.from_numpy(good.chunk)).abs().mean()

    before = distance()
    optimiser = optimiser_of(adapter, loss)
    rng = np.random.default_rng(0)
    for step in range(60):
        optimiser.set_lr(1e-2 * (1 - step / 60))
        optimiser.descend(rng, 1.0)
    assert distance() < before / 2


def test_older_decisions_count_less_and_then_leave_the_memory_and_the_disk(adapter, imitation, tmp_path):
    rollout = explore(flow(adapter))
    records = records_of(rollout)
    loss = imitation()
    for number in (0, 3, 5):
        loss.learn_from(rollout, only(number, rollout))
    loss.replay.remove_old_files()
    assert loss.labels.priority.tolist() == pytest.approx([0.45, 0.5])
    assert loss.labels.chunk.equal(torch.from_numpy(np.stack([records[3].chunk, records[5].chunk])))
    assert len(loss.replay.experience) == len(list(tmp_path.glob("looks/*"))) == 2

    resumed = imitation()
    resumed.replay.load_state_dict(loss.replay.state_dict())
    expected = rollout.prefixes.gather([records[3].row, records[5].row])
    assert resumed.replay.prefixes(loss.labels.row).features.equal(expected.features)


def test_nothing_is_imitated_if_nothing_did_better_than_expected(adapter, imitation):
    rollout = explore(flow(adapter))
    loss = imitation()
    for number in (0, None, None):
        loss.learn_from(rollout, only(number, rollout))
    optimiser = optimiser_of(adapter, loss)
    assert optimiser.begin(np.random.default_rng(0)) == {"loss/self_imitation": 0}
    assert not optimiser.gradient.any()
