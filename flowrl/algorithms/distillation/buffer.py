"""Every observation of the last iterations, with what came of it."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flowrl.adapters.prefix import Encoded
from flowrl.algorithms.base import Setup
from flowrl.algorithms.distillation.frames import Frames
from flowrl.base.batches import Batch
from flowrl.rollout.actors import FlowActor, Observations
from flowrl.rollout.experience import Experience, iteration_of
from flowrl.rollout.records import Episode

log = logging.getLogger(__name__)
FOLDER = "looks"


@dataclass(frozen=True)
class Decisions(Batch):
    """The table that every rank has. The observations themselves are each on one rank."""

    row: Tensor  # in the experience
    observed: Tensor  # (decisions, size), what the algorithm noted of the moment
    chunk: Tensor  # (decisions, N, A), as played, normalised
    executed: Tensor  # how many of its actions reached the env; none for a frame of a recording
    reward: Tensor  # 1 if its episode succeeded

    @property
    def iteration(self) -> Tensor:
        return iteration_of(self.row)


class ObservationBuffer:
    """Keeps prefixes or, with `frames`, the images that they are made from."""

    def __init__(self, setup: Setup, frames: bool, iterations_kept: int) -> None:
        self._adapter, self._world, self._cameras = setup.policy.adapter, setup.player.world, setup.player.spec.cameras
        self._frames, self._iterations_kept = frames, iterations_kept
        kind: Any = Frames if frames else self._adapter.prefix_type
        self.experience = Experience[Any](kind, self._adapter.device, setup.memory, setup.folder / FOLDER, self._world)
        self.decisions: Decisions | None = None
        self._iterations = range(0)

    def record(
        self,
        episodes: Sequence[Episode],
        seen: Mapping[str, np.ndarray],
        instructions: Sequence[str],
        chunk: Tensor | None,
        observed: np.ndarray,
        prefix: Encoded | None = None,
    ) -> None:
        """Store one observation for each of the `episodes`. Its `prefix` saves encoding it again."""
        adapter, stored = self._adapter, Frames.pack(seen, instructions, self._cameras) if self._frames else prefix
        if stored is None:
            stored = adapter.encode(adapter.preprocess(seen, instructions))
        if chunk is None:
            chunk = torch.zeros(len(episodes), adapter.executed, adapter.action_size)
        columns = (episodes, self.experience.add(stored), chunk.cpu().numpy(), observed)
        for episode, row, played, noted in zip(*columns, strict=True):
            episode.rows.append(row)
            episode.chosen.append(played)
            episode.observed.append(noted)

    def keep(self, episodes: Sequence[Episode], successes: Sequence[bool], iteration: int) -> Decisions | None:
        """Add an iteration's recorded episodes to the table, and return it."""
        if episodes:
            columns = [
                torch.from_numpy(np.concatenate([getattr(episode, name) for episode in episodes]))
                for name in ("rows", "observed", "chosen", "executed")
            ]
            rewards = np.repeat(successes, [len(episode.rows) for episode in episodes])
            new = Decisions(*columns, torch.from_numpy(rewards).float())  # type: ignore[call-arg]
            self.decisions = new if self.decisions is None else Batch.concat([self.decisions, new])
        self._iterations = range(max(0, iteration + 1 - self._iterations_kept), iteration + 1)
        if self._iterations.start and self.decisions is not None:
            self.experience.forget_before(self._iterations.start)
            recent = self.decisions.iteration >= self._iterations.start
            self.decisions = self.decisions[recent] if recent.any() else None
        return self.decisions

    def prefixes(self, rows: Tensor) -> Encoded:
        adapter, stored = self._adapter, self.experience.gather(rows.tolist())
        return adapter.encode(adapter.preprocess(*stored.unpack(self._cameras))) if self._frames else stored

    def held_here(self, rows: Tensor) -> Tensor:
        return torch.tensor([row in self.experience for row in rows.tolist()], dtype=torch.bool)

    def remove_old_files(self) -> None:
        self.experience.remove_before(self._iterations.start)

    def state_dict(self) -> dict[str, Any]:
        table = None if self.decisions is None else self.decisions.tensors()
        return {"looks": table, "iterations": (self._iterations.start, self._iterations.stop)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.decisions, self._iterations = state["looks"] and Decisions(**state["looks"]), range(*state["iterations"])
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


class RecordingActor(FlowActor):
    """Plays as `actor` does, and records every observation in a buffer, with what `note` makes of the moment."""

    def __init__(self, actor: FlowActor, buffer: ObservationBuffer, note: Callable[[Observations], np.ndarray]) -> None:
        super().__init__(actor.sampler)
        self._actor, self._buffer, self._note = actor, buffer, note

    def decide(self, observations: Observations, prefix: Encoded, latent: Tensor) -> Tensor:
        chunk = self._actor.decide(observations, prefix, latent)
        noted = self._note(observations)
        self._buffer.record(observations.episodes, observations.seen, observations.instructions, chunk, noted, prefix)
        return chunk
