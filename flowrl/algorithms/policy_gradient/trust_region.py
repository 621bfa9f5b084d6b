"""Holds each update near a KL target by correcting the step size, and within a limit by pulling it back."""

import math

PULL_BACKS = 6  # the last one undoes the update
MAX_LR = 3e-3
SCHEDULES = {
    "constant": lambda progress: 1.0,
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
}


def corrected_lr(lr: float, kl: float, target: float) -> float:
    """KL grows with the square of the step size."""
    if not kl > 0 or not target > 0:
        return lr
    factor = math.sqrt(target / kl)
    # Near the target, go half the way: one minibatch's KL is a noisy measure.
    factor = math.sqrt(factor) if 0.5 < factor < 2 else min(max(factor, 0.02), 3)
    return min(lr * factor, MAX_LR)


def share_to_keep(kl: float, limit: float, attempt: int) -> float:
    """Of an update that went past the limit, so that it ends at half of it."""
    return math.sqrt(limit / 2 / kl) if attempt < PULL_BACKS - 1 else 0
