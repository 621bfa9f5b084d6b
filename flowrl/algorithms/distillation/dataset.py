"""DAgger's aggregated dataset: every observation of the last iterations, with what came of it."""

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from flowrl.adapters.base import Adapter
from flowrl.adapters.prefix import Encoded
from flowrl.algorithms.holding import hold_labels
from flowrl.base.batches import Batch
from flowrl.base.distributed import World
from flowrl.rollout.actors import FlowActor, Observations
from flowrl.rollout.experience import iteration_of
from flowrl.rollout.records import Episode
from flowrl.rollout.replay import ReplayBuffer
from flowrl.rollout.settings import MemoryConfig
from flowrl.simulation.contract import EnvSpec


class Origin(enum.IntEnum):
    """Whose episode an observation is from."""

    POLICY = 0
    TEACHER = 1
    RECORDING = 2
    HOLD = 3  # anyone's, after its success. Its chunk is its label.


@dataclass(frozen=True)
class Stored:
    """The record of a decision whose observation is in the dataset. It becomes a row of `Decisions`."""

    row: int
    observed: np.ndarray
    chunk: np.ndarray
    origin: Origin


@dataclass(frozen=True)
class Decisions(Batch):
    """The table that every rank has. The observations themselves are each on one rank."""

    row: Tensor  # in the experience
    observed: Tensor  # (decisions, size), what the algorithm noted of the moment
    chunk: Tensor  # (decisions, N, A), as played, normalised
    executed: Tensor  # how many of its actions reached the env; none for a frame of a recording
    reward: Tensor  # 1 if its episode succeeded
    seed: Tensor  # of its episode, which tells its task
    episode: Tensor  # a number of its own for each
    origin: Tensor

    @property
    def iteration(self) -> Tensor:
        return iteration_of(self.row)


class AggregatedDataset(ReplayBuffer[Decisions]):
    def __init__(
        self, adapter: Adapter, spec: EnvSpec, memory: MemoryConfig, folder: Path, world: World, iterations_kept: int
    ) -> None:
        super().__init__(Decisions, adapter, memory, folder, world, iterations_kept)
        self._adapter = adapter
        self._spec = spec
        self._buffer.cameras = spec.cameras

    def store(
        self,
        seen: Mapping[str, np.ndarray],
        instructions: Sequence[str],
        observed: np.ndarray,
        origin: Origin,
        chunk: Tensor | None = None,
        prefix: Encoded | None = None,
    ) -> list[Stored]:
        """Store a batch of observations. They join the table once the episodes that hold these records are kept."""
        if chunk is None:
            chunk = torch.zeros(len(observed), self._adapter.executed, self._adapter.action_size)
        rows = self._buffer.add(seen, instructions, prefix)
        return [Stored(*each, origin) for each in zip(rows, observed, chunk.cpu().numpy(), strict=True)]

    def keep(self, episodes: Sequence[Episode], successes: Sequence[bool], iteration: int) -> Decisions | None:
        """Add an iteration's episodes to the table. Returns all its decisions that came before a success."""
        new = [_table(episodes, successes)] if episodes else []
        if holding := [episode for episode in episodes if episode.holds]:
            new.append(self._holds_of(holding))
        self.extend(new, iteration)
        return self.decisions and self.decisions[self.decisions.origin != Origin.HOLD]

    def _holds_of(self, episodes: Sequence[Episode]) -> Decisions:
        afterwards = [
            replace(each, records=[hold.record for hold in each.holds], executed=[0] * len(each.holds))
            for each in episodes
        ]
        table = _table(afterwards, [True] * len(episodes))
        labels = hold_labels(episodes, self._adapter, self._spec)
        return replace(table, chunk=labels, origin=torch.full_like(table.origin, Origin.HOLD))


def _table(episodes: Sequence[Episode], successes: Sequence[bool]) -> Decisions:
    records: list[Stored] = [record for episode in episodes for record in episode.records]
    lengths = [len(episode.records) for episode in episodes]
    return Decisions(
        row=torch.tensor([record.row for record in records]),
        observed=torch.from_numpy(np.stack([record.observed for record in records])),
        chunk=torch.from_numpy(np.stack([record.chunk for record in records])),
        executed=torch.tensor([steps for episode in episodes for steps in episode.executed]),
        reward=torch.from_numpy(np.repeat(successes, lengths)).float(),
        seed=torch.from_numpy(np.repeat([episode.start.seed for episode in episodes], lengths)),
        episode=torch.tensor([episode.records[0].row for episode in episodes for _ in episode.records]),
        origin=torch.tensor([record.origin for record in records]),
    )


class RecordingActor(FlowActor):
    """Plays as `actor` does, and stores every observation, with what `note` makes of the moment."""

    def __init__(
        self, actor: FlowActor, dataset: AggregatedDataset, note: Callable[[Observations], np.ndarray]
    ) -> None:
        super().__init__(actor.policy)
        self._actor = actor
        self._dataset = dataset
        self._note = note

    def decide(self, observations: Observations, prefix: Encoded, latent: Tensor) -> Tensor:
        return self._actor.decide(observations, prefix, latent)

    def record(self, observations: Observations, prefix: Encoded, chunk: Tensor) -> list[Stored]:
        noted = self._note(observations)
        return self._dataset.store(observations.seen, observations.instructions, noted, Origin.POLICY, chunk, prefix)
