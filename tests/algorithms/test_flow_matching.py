import numpy as np
import pytest
import torch

from flowrl.algorithms.flow_matching import FlowMatchingLoss
from flowrl.data.demonstrations import Demonstration
from flowrl.rollout.store import MemoryConfig, Store


@pytest.mark.parametrize("repeats", [True, False])
def test_positions_past_an_episodes_end_count_only_if_the_last_action_is_repeated(adapter, repeats):
    velocities = torch.zeros(1, 1, adapter.length, adapter.padded_size, requires_grad=True)
    adapter.velocity = lambda prefix: lambda x, t: velocities
    loss = FlowMatchingLoss(adapter, Store(adapter.device, MemoryConfig()), batch_size=1, micro_batch_gb=1)
    loss.repeats_the_last_action = repeats
    seen = {"agent_pos": np.zeros(3, np.float32), "pixels": {"top": np.zeros((64, 64, 3), np.uint8)}}
    loss.add(
        Demonstration(instruction="Go.", observations={3: seen}, actions=np.ones((5, 2), np.float32), success=True)
    )
    loss.backward(np.random.default_rng(0))
    assert velocities.grad[0, 0].any(1).tolist() == [True, True, repeats, repeats]
