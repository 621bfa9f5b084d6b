"""A replay buffer that lasts through a resume."""

import logging
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from flowrl.adapters.base import Adapter
from flowrl.adapters.prefix import Encoded
from flowrl.base.batches import Batch
from flowrl.base.distributed import World
from flowrl.rollout.buffer import ObservationBuffer, kept_type, storage_device
from flowrl.rollout.experience import Experience, iteration_of
from flowrl.rollout.settings import MemoryConfig

log = logging.getLogger(__name__)
FOLDER = "looks"


class ReplayBuffer[T: Batch]:
    """The decisions of the last iterations. Every rank has their table, and a share of their observations.

    Args:
        table: Its type. Its column `row` says where in the `experience` each observation is.
        folder: The run's.
    """

    def __init__(
        self, table: type[T], adapter: Adapter, memory: MemoryConfig, folder: Path, world: World, iterations_kept: int
    ) -> None:
        self._table = table
        self._world = world
        self._iterations_kept = iterations_kept
        self.iterations = range(0)
        self.experience = Experience(kept_type(adapter), storage_device(adapter), memory, folder / FOLDER, world)
        self._buffer = ObservationBuffer(adapter, self.experience)
        self.decisions: T | None = None

    def extend(self, new: list[T], iteration: int) -> None:
        """Add an iteration's decisions to the table, and drop those that are now too old."""
        if new:
            self.decisions = Batch.concat(new if self.decisions is None else [self.decisions, *new])
        self.iterations = range(max(0, iteration + 1 - self._iterations_kept), iteration + 1)
        self.experience.forget_before(self.iterations.start)
        self._keep_only(iteration_of(self._rows()) >= self.iterations.start)

    def prefixes(self, rows: Tensor) -> Encoded:
        return self._buffer.prefixes(rows)

    def held_here(self, rows: Tensor) -> Tensor:
        return torch.tensor([row in self.experience for row in rows.tolist()], dtype=torch.bool)

    def bytes_to_come(self, iterations: int) -> float:
        held = len(self.iterations)
        more = min(iterations, self._iterations_kept + 1 - held)
        return more * sum(self.experience.bytes.values()) / max(held, 1)

    def remove_old_files(self) -> None:
        self.experience.remove_before(self.iterations.start)

    def state_dict(self) -> dict[str, Any]:
        table = None if self.decisions is None else self.decisions.tensors()
        return {"looks": table, "iterations": (self.iterations.start, self.iterations.stop)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.decisions = self._table(**state["looks"]) if state["looks"] else None
        self.iterations = range(*state["iterations"])
        self.experience.load(self.iterations)
        present = self._world.sum(self.held_here(self._rows()).int()).bool()
        self._keep_only(present)
        if lost := int((~present).sum()):
            message = "%d stored observations are missing from the run's %s folder. It goes on without them."
            log.warning(message, lost, FOLDER)

    def _rows(self) -> Tensor:
        return torch.empty(0) if self.decisions is None else self.decisions.tensors()["row"]

    def _keep_only(self, kept: Tensor) -> None:
        self.decisions = self.decisions[kept] if self.decisions is not None and kept.any() else None
