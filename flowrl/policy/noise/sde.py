"""Flow-SDE, from piRL: https://arxiv.org/abs/2510.25889"""

import math

from torch import Tensor

from flowrl.policy.noise.base import Noise, flow_times, scored_basis, steps_with_noise
from flowrl.policy.noise.settings import SDEConfig


class FlowSDE(Noise):
    """Adds the drift that keeps the flow's marginals as they are without noise."""

    def forward(self, x: Tensor, v: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
        mean, std = super().forward(x, v, index)
        t = self.times[index][..., None, None]
        return mean - std**2 / (2 * t) * (x + (1 - t) * v), std


def sde_noise(config: SDEConfig, steps: int, positions: int, joints: int) -> Noise:
    dt = 1 / steps
    times = enumerate(flow_times(steps)[steps_with_noise(steps, config.last_step)].tolist())
    sigmas = {step: config.level * math.sqrt(t / max(1 - t, dt) * dt) for step, t in times}
    return FlowSDE(steps, sigmas, scored_basis(config.modes, positions), joints, config.learn, independent=True)
