"""Teaches an arm to hold still after its success, whatever the algorithm.

Some episodes go on for a while. At the success, the env names an action that keeps it, and each later decision is
labelled with the way to there. So a policy that drifts is taught to undo that.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from flowrl.adapters.base import Adapter
from flowrl.rollout.records import Episode, Start
from flowrl.simulation.contract import EnvSpec

_WHOLE_EVERY = 8  # episodes. The others hold for one decision, which shows many more poses for the cost.


def with_holds(starts: Sequence[Start], seconds: float, adapter: Adapter, spec: EnvSpec) -> list[Start]:
    whole = round(seconds * spec.fps)
    brief = min(whole, adapter.executed)
    return [replace(start, hold=brief if number % _WHOLE_EVERY else whole) for number, start in enumerate(starts)]


def hold_labels(episodes: Sequence[Episode], adapter: Adapter, spec: EnvSpec) -> Tensor:
    """A normalised chunk for each of the episodes' `holds`."""
    holds = [
        (hold, kept) for episode in episodes if (kept := episode.keeping_action) is not None for hold in episode.holds
    ]
    if not holds:
        return torch.empty(0, adapter.executed, adapter.action_size)
    chunks = np.array([np.linspace(hold.last_action, kept, adapter.executed + 1)[1:] for hold, kept in holds])
    states = np.array([hold.state for hold, _ in holds])
    return adapter.from_env_units(spec.guard(chunks) if spec.guard else chunks, states)
