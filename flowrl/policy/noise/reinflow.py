"""ReinFlow's independent noise: https://arxiv.org/abs/2505.22094"""

from flowrl.policy.noise.base import Noise, geometric, scored_basis, steps_with_noise
from flowrl.policy.noise.settings import ReinFlowConfig


def reinflow_noise(config: ReinFlowConfig, steps: int, positions: int, joints: int) -> Noise:
    sigmas = geometric(steps_with_noise(steps, config.last_step), config.first, config.last)
    return Noise(steps, sigmas, scored_basis(config.modes, positions), joints, config.learn, independent=True)
