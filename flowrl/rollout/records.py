"""What is asked of a rollout, and what comes back."""

from dataclasses import dataclass, field

import numpy as np

from flowrl.policy import Chain
from flowrl.rollout.store import PrefixStore


@dataclass(frozen=True)
class Start:
    """Everything random about an episode.

    Episodes with one `seed` share the env's start and the flow's initial noise; `member` tells their exploration apart.
    """

    seed: int
    member: int = 0
    film: bool = False


@dataclass
class Episode:
    """The lists hold one entry per decision."""

    start: Start
    rank: int
    task: str = ""
    success: bool = False
    fault: str | None = None
    executed: list[int] = field(default_factory=list)  # how many of the chunk's actions reached the env
    env_rewards: list[float] = field(default_factory=list)
    potentials: list[float] = field(default_factory=list)  # before the decision
    observed: list[np.ndarray] = field(default_factory=list)  # pooled features, state, share of the time used
    privileged: list[np.ndarray] = field(default_factory=list)
    rows: list[int] = field(default_factory=list)  # in the prefixes and the chain of this episode's rank
    actions: list[np.ndarray] = field(default_factory=list)  # (executed, A), in env units
    film: list[np.ndarray] = field(default_factory=list)

    @property
    def steps(self) -> int:
        return sum(self.executed)


@dataclass(frozen=True)
class Rollout:
    """The episodes of all ranks, in the order of their starts, and this rank's share of the heavy tensors."""

    episodes: list[Episode]
    faulty: list[Episode]  # cut short by a NaN or a diverged simulation; nothing learns from them
    seconds: dict[str, float]
    prefixes: PrefixStore | None = None
    chain: Chain | None = None
