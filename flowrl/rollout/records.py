"""What is asked of a rollout, and what comes back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from flowrl.adapters.prefix import Encoded
from flowrl.policy.chain import Chain
from flowrl.rollout.store import Store
from flowrl.simulation.contract import Snapshot, Strain


@dataclass(frozen=True)
class Start:
    """Everything random about an episode.

    Episodes with one `seed` share the env's start and the flow's initial noise; `member` tells their exploration apart.
    """

    seed: int
    member: int = 0
    film: bool = False
    hold: int = field(default=0, compare=False)  # steps to go on for after the success, where the env can
    duration: int = field(default=0, compare=False)  # the same without one, past any failure or time limit
    snapshot: Snapshot | None = field(default=None, compare=False)  # of this seed's episode, from which to go on


@dataclass(frozen=True)
class Hold:
    """A decision after an episode's success, while its goal still held."""

    record: Any  # the actor's
    state: np.ndarray
    last_action: np.ndarray  # before it


@dataclass
class Episode:
    """The lists hold one entry per decision up to its success, unless they say otherwise."""

    start: Start
    rank: int
    task: str = ""
    instruction: str = ""
    success: bool = False  # the env's word where it gives one, and otherwise the verdict
    verdict: bool | None = None  # the reward model's
    fault: str | None = None
    abandoned: bool = False  # by its actor, whose last record then has no actions
    time_limit: int = 0  # in steps
    executed: list[int] = field(default_factory=list)  # how many of the chunk's actions reached the env
    env_rewards: list[float] = field(default_factory=list)
    potentials: list[float] = field(default_factory=list)  # before the decision
    privileged: list[np.ndarray] = field(default_factory=list)
    records: list[Any] = field(default_factory=list)  # the actor's, if it returned `Recorded` actions
    actions: list[np.ndarray] = field(default_factory=list)  # (executed, A), in env units
    film: list[np.ndarray] = field(default_factory=list)
    snapshots: list[Snapshot] = field(default_factory=list)  # before each decision, if asked for
    holds: list[Hold] = field(default_factory=list)  # if its start asked for that, and the actor keeps records
    keeping_action: np.ndarray | None = None  # at which the env would have the arm stay meanwhile
    held: bool = False  # whether the goal still held after that, within the limits
    strain: Strain | None = None
    # With a judge, these have an entry for the start as well. The frames are dropped once it has seen them.
    frames: list[dict[str, np.ndarray]] = field(default_factory=list)
    goal_met: list[bool] = field(default_factory=list)  # the env's word on each frame
    succeeded: list[bool] = field(default_factory=list)  # and on the episode up to it
    progress: list[float] = field(default_factory=list)  # the reward model's

    @property
    def steps(self) -> int:
        return sum(self.executed)

    @property
    def time_used(self) -> float:
        """As a share of the limit, with the steps before its start's snapshot."""
        return ((self.start.snapshot.step if self.start.snapshot else 0) + self.steps) / self.time_limit

    def stacked_frames(self) -> dict[str, np.ndarray]:
        return {key: np.stack([frame[key] for frame in self.frames]) for key in self.frames[0]}

    def cut(self, decisions: int) -> None:
        """Forget all but the first `decisions`."""
        for name in ("executed", "env_rewards", "potentials", "privileged", "records", "actions", "snapshots"):
            del getattr(self, name)[decisions:]
        del self.succeeded[decisions + 1 :]


class Judge(Protocol):
    plays_on: bool
    """Whether episodes go on after the env's own success. If they did not, their ends would give the truth away."""

    def __call__(self, episodes: Sequence[Episode]) -> None:
        """Look at finished episodes' `frames`, and set their `verdict` and `progress`."""


@dataclass(frozen=True)
class Rollout:
    """The episodes of all ranks, in the order of their initial states."""

    episodes: list[Episode]
    faulty: list[Episode]  # cut short by a NaN or a diverged simulation; nothing learns from them
    seconds: dict[str, float]

    @property
    def success(self) -> float:
        return sum(episode.success for episode in self.episodes) / (len(self.episodes) + len(self.faulty))


@dataclass(frozen=True)
class Explored:
    """The record of a decision that a policy gradient will score again."""

    row: int  # of its prefix and chain, on its episode's rank
    features: np.ndarray  # the backbone's pooled output
    state: np.ndarray  # normalised, and then the share of the time that is used
    chunk: np.ndarray  # as played, normalised


@dataclass(frozen=True)
class Exploration(Rollout):
    """Its records are `Explored`, and it has this rank's share of the rows that they refer to."""

    prefixes: Store[Encoded]
    chain: Chain
