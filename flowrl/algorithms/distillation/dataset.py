"""DAgger's aggregated dataset: every observation of the last iterations, with what came of it."""

import enum
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flowrl.adapters.base import Adapter
from flowrl.adapters.prefix import Encoded
from flowrl.algorithms.holding import hold_labels
from flowrl.base.batches import Batch
from flowrl.base.distributed import World
from flowrl.rollout.actors import FlowActor, Observations
from flowrl.rollout.buffer import Frames, ObservationBuffer, storage_device
from flowrl.rollout.experience import Experience, iteration_of
from flowrl.rollout.records import Episode
from flowrl.rollout.settings import MemoryConfig
from flowrl.simulation.contract import EnvSpec

log = logging.getLogger(__name__)
FOLDER = "looks"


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


class AggregatedDataset:
    """It lies in the run's `folder`, so that a resumed run has it too."""

    def __init__(
        self, adapter: Adapter, spec: EnvSpec, memory: MemoryConfig, folder: Path, world: World, iterations_kept: int
    ) -> None:
        self._adapter = adapter
        self._spec = spec
        self._world = world
        self._iterations_kept = iterations_kept
        self._iterations = range(0)
        kind: Any = Frames if adapter.trains_backbone() else adapter.prefix_type
        self.experience = Experience[Any](kind, storage_device(adapter), memory, folder / FOLDER, world)
        self._buffer = ObservationBuffer(adapter, self.experience)
        self._buffer.cameras = spec.cameras
        self.decisions: Decisions | None = None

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
        if episodes:
            new = [_table(episodes, successes)]
            if holding := [episode for episode in episodes if episode.holds]:
                new.append(self._holds_of(holding))
            self.decisions = Batch.concat(new if self.decisions is None else [self.decisions, *new])
        self._iterations = range(max(0, iteration + 1 - self._iterations_kept), iteration + 1)
        if self._iterations.start and self.decisions is not None:
            self.experience.forget_before(self._iterations.start)
            recent = self.decisions.iteration >= self._iterations.start
            self.decisions = self.decisions[recent] if recent.any() else None
        return self.decisions and self.decisions[self.decisions.origin != Origin.HOLD]

    def _holds_of(self, episodes: Sequence[Episode]) -> Decisions:
        afterwards = [
            replace(each, records=[hold.record for hold in each.holds], executed=[0] * len(each.holds))
            for each in episodes
        ]
        table = _table(afterwards, [True] * len(episodes))
        labels = hold_labels(episodes, self._adapter, self._spec)
        return replace(table, chunk=labels, origin=torch.full_like(table.origin, Origin.HOLD))

    def prefixes(self, rows: Tensor) -> Encoded:
        return self._buffer.prefixes(rows)

    def held_here(self, rows: Tensor) -> Tensor:
        return torch.tensor([row in self.experience for row in rows.tolist()], dtype=torch.bool)

    def bytes_to_come(self, iterations: int) -> float:
        held = len(self._iterations)
        more = min(iterations, self._iterations_kept + 1 - held)
        return more * sum(self.experience.bytes.values()) / max(held, 1)

    def remove_old_files(self) -> None:
        self.experience.remove_before(self._iterations.start)

    def state_dict(self) -> dict[str, Any]:
        table = None if self.decisions is None else self.decisions.tensors()
        return {"looks": table, "iterations": (self._iterations.start, self._iterations.stop)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.decisions = Decisions(**state["looks"]) if state["looks"] else None
        self._iterations = range(*state["iterations"])
        if lost := self._load():
            message = "%d stored observations are missing from the run's %s folder. It goes on without them."
            log.warning(message, lost, FOLDER)

    def _load(self) -> int:
        """Read the kept iterations' files. Returns how many decisions that drops from the table."""
        self.experience.load(self._iterations)
        if self.decisions is None:
            return 0
        present = self._world.sum(self.held_here(self.decisions.row).int()).bool()
        self.decisions = self.decisions[present] if present.any() else None
        return int((~present).sum())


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
