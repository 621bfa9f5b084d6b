"""Noise on the slowest shapes of a chunk."""

from flowrl.base.errors import require
from flowrl.policy.noise.base import Noise, cosine_basis, geometric
from flowrl.policy.noise.settings import SmoothConfig


def smooth_noise(config: SmoothConfig, steps: int, positions: int, joints: int) -> Noise:
    chosen = range(steps) if config.steps is None else config.steps
    require(
        chosen and all(-steps <= step < steps for step in chosen),
        f"noise.steps={config.steps} does not fit this policy. List steps from {-steps} to {steps - 1}.",
    )
    basis = cosine_basis(min(config.modes, positions), positions)
    return Noise(
        steps,
        geometric(sorted({step % steps for step in chosen}), config.first, config.last),
        basis,
        joints,
        config.learn,
    )
