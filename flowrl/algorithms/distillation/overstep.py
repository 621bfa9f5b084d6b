"""How far a policy's chunks go beyond an env's limits.

Labels keep within the limits, but a policy misses its labels, to either side. A loss on the overstep makes it err on
the safe side, even where it cannot see well: the limits depend on its own actions alone.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from flowrl.adapters.base import Adapter
from flowrl.simulation.contract import EnvSpec, Guard


@dataclass(frozen=True)
class Overstep:
    guard: Guard
    zero: np.ndarray  # the action whose normalised value is 0
    unit: np.ndarray  # and what 1 adds to it

    @classmethod
    def of(cls, adapter: Adapter, spec: EnvSpec) -> Self | None:
        """None without limits, or for relative actions, which mean nothing without their state."""
        if spec.guard is None or adapter.checkpoint.processors.has_relative_actions:
            return None
        both = torch.arange(2.0, device=adapter.device).repeat_interleave(adapter.action_size)
        ((zero, one),) = adapter.postprocess(both.view(1, 2, -1))
        return cls(spec.guard, zero, one - zero)

    def __call__(self, chunks: Tensor) -> Tensor:
        """Each normalised chunk (B, N, A), less the nearest one within the limits."""
        guarded = self.guard(self.zero + self.unit * chunks.detach().float().cpu().numpy())
        return chunks - chunks.new_tensor((guarded - self.zero) / self.unit)
