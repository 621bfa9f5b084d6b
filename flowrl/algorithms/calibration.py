"""Finds how much noise a policy can take, from a few rollouts.

Less noise barely changes outcomes, which leaves nothing to learn from; more trains on episodes unlike the policy's own.
"""

import logging
from collections.abc import Callable

import numpy as np
from scipy.special import softmax

from flowrl.algorithms.base import Setup
from flowrl.base import seeds
from flowrl.rollout.actors import Explorer, FlowActor
from flowrl.rollout.player import Stop
from flowrl.rollout.records import Start

log = logging.getLogger(__name__)
NOISE_SCALES = (1 / 8, 8)  # actions that are velocities take five times the noise of those that are positions
ROUNDS = 3  # of which one is without noise
_KEPT_SUCCESS = 0.5
_PROBED = 2  # times the estimate, since a large loss of success shows more clearly than a small one
_RANGE_IN_STDS = 4  # of the prior on the scale's logarithm


def tolerated_scale(
    clean: float, success_at: Callable[[float], float], episodes: int, kept: float, low: float, high: float
) -> float:
    """The scale from `low` to `high` at which the noise leaves `kept` of the `clean` success; 1 if there is none.

    Each rate is of so few `episodes` that it says little. So one curve is fitted to them all, by Bayes' rule on a grid.
    """
    if not clean:
        return 1.0
    log_scales = np.linspace(np.log(low), np.log(high))
    true_clean = np.linspace(0.01, 0.99)[:, None]

    def log_likelihood(scale: float, success: float) -> np.ndarray:
        expected = true_clean / (1 + (1 / kept - 1) * (scale / np.exp(log_scales)) ** 2)
        return episodes * (success * np.log(expected) + (1 - success) * np.log1p(-expected))

    log_posterior = log_likelihood(0, clean) - (_RANGE_IN_STDS * log_scales / np.log(high / low)) ** 2 / 2
    estimate = 1.0
    for _ in range(ROUNDS - 1):
        log_posterior += log_likelihood(_PROBED * estimate, success_at(_PROBED * estimate))
        estimate = float(np.exp(softmax(log_posterior).sum(0) @ log_scales))
    return estimate


def calibrated_scale(setup: Setup, stop: Stop) -> float:
    """The factor on all of the policy's sigmas. It is 1 unless `noise.calibrate` is set."""
    if not setup.noise.calibrate:
        return 1.0
    starts = list(map(Start, seeds.VALIDATION[-setup.noise.calibration_episodes :]))

    def success_at(scale: float) -> float:
        setup.policy.noise.scale.fill_(scale)
        return setup.player.play(Explorer(setup.policy), starts, stop).success

    clean = setup.player.play(FlowActor(setup.policy), starts, stop).success
    scale = tolerated_scale(clean, success_at, len(starts), _KEPT_SUCCESS, *NOISE_SCALES)
    log.info("Calibration scales the noise by %.2f.", scale)
    return scale
