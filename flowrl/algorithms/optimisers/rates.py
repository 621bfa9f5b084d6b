"""Learning rates."""

import math

from flowrl.adapters.base import Adapter

_NOMINAL_WIDTH = 256  # at one learning rate, Muon's step changes a wider matrix's output more


def scaled_lr(lr: float, adapter: Adapter) -> float:
    """From the rate for a narrow expert."""
    return lr * min(1, math.sqrt(_NOMINAL_WIDTH / expert_width(adapter)))


def expert_width(adapter: Adapter) -> int:
    """The longest side of its matrices."""
    return max(max(weight.shape) for name, weight in adapter.trained().items() if adapter.is_of_the_expert(name))


def rise_and_fall(step: int, steps: int, warm_up: float) -> float:
    """A step's share of the rate. The last steps are short, so the weights end without their minibatches' noise."""
    return min((step + 1) / warm_up, 1 - step / steps)
