"""What the trainer asks of an algorithm, and what it gives one."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from flowrl.adapters.base import Adapter
from flowrl.algorithms.optimisers.lora import LoRA
from flowrl.algorithms.optimisers.optimiser import Optimiser
from flowrl.base.distributed import World
from flowrl.data.sources import Source
from flowrl.policy.flow import FlowRL
from flowrl.policy.noise.settings import NoiseConfig
from flowrl.rewards.returns import Reward
from flowrl.rollout.player import Player, Stop, never
from flowrl.rollout.records import Rollout, Start
from flowrl.rollout.settings import MemoryConfig
from flowrl.simulation.contract import EnvSpec


@dataclass(frozen=True)
class Setup:
    """What an algorithm is built from. It hands each of its parts only what that uses."""

    policy: FlowRL
    player: Player
    reward: Reward
    noise: NoiseConfig
    memory: MemoryConfig
    folder: Path  # the run's
    seed: int = 0
    demonstrations: Source | None = None  # that come with the env
    lora: LoRA | None = None  # of the policy's backbone, if it is trained so
    stop: Stop = never  # for long work while it is built

    @property
    def adapter(self) -> Adapter:
        return self.policy.adapter

    @property
    def spec(self) -> EnvSpec:
        return self.player.spec

    @property
    def world(self) -> World:
        return self.player.world


@dataclass(frozen=True)
class Iteration:
    number: int  # from 0
    share_done: float  # of the run, before this iteration
    rng: np.random.Generator  # the same on every rank
    step_scale: float = 1.0  # halved each time that the run has had to fall back
    is_last: bool = False
    stop: Stop = never  # for learning that plays episodes


@dataclass(frozen=True)
class Probe:
    """What `flowrl.check` learns from one short rollout."""

    learning_seconds: float  # over a whole run
    stored_gb: float  # at most
    ratio_error: float | None = None  # how far a probability ratio is from 1 before any update


class Algorithm[R: Rollout](ABC):
    """Every rank runs all of these methods, with the same arguments."""

    optimiser: Optimiser
    group_size: int = 1  # episodes that share a start
    noise_scale: float = 1.0  # as `prepare` found it; the trainer saves it
    needs_successes = True  # of the starting policy

    def prepare(self, stop: Stop) -> None:  # noqa: B027
        """Called once, before the first iteration."""

    def warm_start(self, stop: Stop) -> None:  # noqa: B027
        """Called after `prepare`, for learning that comes before the first iteration. `flowrl.check` skips it."""

    @abstractmethod
    def collect(self, starts: Sequence[Start], iteration: Iteration, stop: Stop) -> R:
        """Play the initial states. If this is interrupted, `state_dict` has to be as it was."""

    @abstractmethod
    def learn(self, rollout: R, iteration: Iteration) -> dict[str, float]:
        """Change the weights, and return the metrics to log. Interrupting this must not change `state_dict` either."""

    @abstractmethod
    def probe(self, rollout: R, iterations: int, episodes: int) -> Probe:
        """Extrapolate to `iterations` of `episodes` each. The weights stay as they are."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain data."""

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None: ...

    def restore(self, state: dict[str, Any]) -> None:
        """The weights have gone back to those of this earlier `state`. Take back what was learned along with them."""
        self.optimiser.load_state_dict(state)

    def saved(self) -> None:  # noqa: B027
        """The state has reached the disk, so files that only older ones need may go."""

    def bytes_to_come(self, iterations: int) -> float:
        """What this rank will add to the run's folder in so many more iterations, judging by those so far."""
        return 0

    def advice(self) -> str | None:
        """What the user should know about how the run is going."""
        return None
