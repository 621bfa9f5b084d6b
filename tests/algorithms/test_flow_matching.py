import numpy as np
import pytest
import torch

from flowrl.algorithms.flow_matching import FlowMatchingLoss
from flowrl.data.trajectory import Trajectory
from flowrl.rollout.settings import MemoryConfig
from flowrl.rollout.store import Store


@pytest.mark.parametrize("repeats", [True, False])
def test_positions_past_an_episodes_end_count_only_if_the_last_action_is_repeated(adapter, repeats):
    velocities = torch.zeros(1, 1, adapter.length, adapter.padded_size, requires_grad=True)
    adapter.velocity = lambda prefix: lambda x, t: velocities
    loss = FlowMatchingLoss(adapter, Store(adapter.device, MemoryConfig()), batch_size=1, micro_batch_gb=1)
    loss.repeats_the_last_action = repeats
    episode = Trajectory(np.zeros((5, 3), np.float32), np.ones((5, 2), np.float32), ["Go."] * 5, success=True)
    loss.add(episode.with_images([3], {"observation.images.top": np.zeros((1, 64, 64, 3), np.uint8)}))
    loss.backward(np.random.default_rng(0))
    assert velocities.grad[0, 0].any(1).tolist() == [True, True, repeats, repeats]


def test_times_are_sampled_as_lerobot_samples_them(adapter):
    loss = FlowMatchingLoss(adapter, Store(adapter.device, MemoryConfig()), batch_size=1, micro_batch_gb=1)
    _, times = loss._sample_noise(np.random.default_rng(0), 2000)
    assert 0 < times.min() < times.max() <= 1
    assert times.mean() == pytest.approx(0.6, abs=0.02)
