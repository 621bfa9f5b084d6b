import numpy as np
import pytest

from flowrl.algorithms.calibration import NOISE_SCALES, tolerated_scale


def task(tolerated):
    """Its success falls as a Gaussian, which is not the curve that is fitted."""
    return lambda scale: 0.6 * 0.5 ** ((scale / tolerated) ** 2)


@pytest.mark.parametrize(("tolerated", "found"), [(0.01, 1 / 8), (0.3, 0.3), (1.2, 1.2), (3, 3), (500, 8)])
def test_it_finds_the_noise_that_a_task_tolerates_within_bounds(tolerated, found):
    assert tolerated_scale(0.6, task(tolerated), 96, 0.5, *NOISE_SCALES) == pytest.approx(found, rel=0.3)


def test_the_luck_of_32_episodes_changes_the_noise_less_than_twofold():
    rng = np.random.default_rng(0)

    def sampled(scale):
        return rng.binomial(32, task(0.8)(scale)) / 32

    found = [tolerated_scale(sampled(0), sampled, 32, 0.7, 1 / 4, 4) for _ in range(200)]
    low, high = np.percentile(found, [5, 95])
    assert high < 2 * low


def test_without_any_success_the_noise_stays_as_it_is():
    assert tolerated_scale(0, lambda scale: 0, 32, 0.5, *NOISE_SCALES) == 1
