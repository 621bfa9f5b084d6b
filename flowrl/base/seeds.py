"""Which env seeds serve which purpose. The ranges are disjoint, so no reported start was ever trained on."""

from collections.abc import Sequence

import numpy as np

TEST = range(0, 1_000_000)  # reported results; `lerobot-eval` counts from 1000
VALIDATION = range(1_000_000, 2_000_000)  # the held-out curve, picking best/, and calibration
DEMONSTRATION = range(2_000_000, 10_000_000)
TRAINING = range(10_000_000, 2**31)


def training_starts(seed: int, iteration: int, count: int, *stream: int) -> list[int]:
    """Distinct env seeds for one iteration of the run with this `seed`. Each `stream` has a sequence of its own."""
    rng = np.random.default_rng([seed, iteration, *stream])
    return (TRAINING.start + rng.choice(len(TRAINING), count, replace=False)).tolist()


def of_tasks(starts: Sequence[int], tasks: Sequence[int], task_count: int) -> list[int]:
    """For each training start, a nearby one that has its task. A suite's seeds go round its tasks in turn."""
    rounds = np.clip(
        np.floor_divide(starts, task_count), TRAINING.start // task_count + 1, TRAINING.stop // task_count - 1
    )
    return (rounds * task_count + tasks).tolist()
