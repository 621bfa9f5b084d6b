"""ReinFlow's independent noise: https://arxiv.org/abs/2505.22094"""

import torch

from flowrl.policy.noise.base import Noise, geometric
from flowrl.policy.noise.settings import ReinFlowConfig


def reinflow_noise(config: ReinFlowConfig, steps: int, positions: int, joints: int) -> Noise:
    return Noise(steps, geometric(range(steps), config.first, config.last), torch.eye(positions), joints, config.learn)
