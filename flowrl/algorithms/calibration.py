"""Finds how much noise a policy can take, from a few rollouts.

Less noise barely changes outcomes, which leaves nothing to learn from; more trains on episodes unlike the policy's own.
"""

import logging
from collections.abc import Callable

from flowrl.algorithms.base import Setup
from flowrl.base import seeds
from flowrl.rollout.actors import Explorer, FlowActor
from flowrl.rollout.player import Stop
from flowrl.rollout.records import Start

log = logging.getLogger(__name__)
# A forgiving task tolerates almost any noise, but episodes that far from the policy's own teach it nothing.
NOISE_SCALES = (1 / 8, 2)
ROUNDS = 5  # one without noise, then a bisection
_KEPT_SUCCESS = 0.7


def tolerated_scale(clean: float, success_at: Callable[[float], float], low: float, high: float) -> float:
    """The scale from `low` to `high` at which the noise leaves 70% of the `clean` success; 1 if there is none.

    `success_at` should play the same starts with the same noise every time, which makes small samples comparable.
    """
    if not clean:
        return 1.0
    for _ in range(ROUNDS - 1):
        middle = (low * high) ** 0.5
        low, high = (middle, high) if success_at(middle) >= _KEPT_SUCCESS * clean else (low, middle)
    return (low * high) ** 0.5


def calibrated_scale(setup: Setup, stop: Stop) -> float:
    """The factor on all of the policy's sigmas. It is 1 unless `noise.calibrate` is set."""
    if not setup.noise.calibrate:
        return 1.0
    starts = list(map(Start, seeds.VALIDATION[-setup.noise.calibration_episodes :]))

    def success_at(scale: float) -> float:
        setup.policy.noise.scale.fill_(scale)
        return setup.player.play(Explorer(setup.policy), starts, stop).success

    clean = setup.player.play(FlowActor(setup.policy), starts, stop).success
    scale = tolerated_scale(clean, success_at, *NOISE_SCALES)
    log.info("Calibration scales the noise by %.2f.", scale)
    return scale
