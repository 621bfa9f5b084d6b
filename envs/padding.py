"""A suite's tasks have different objects, so their simulator states are padded to one size."""

import numpy as np

from flowrl.base.errors import require


def padded_state(state: np.ndarray, size: int, remedy: str) -> np.ndarray:
    require(
        len(state) <= size,
        f"A task has {len(state):,} numbers of simulator state, and there is room for {size:,}. {remedy}",
    )
    return np.pad(state, (0, size - len(state)))
