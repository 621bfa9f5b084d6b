"""A store of observations that lasts from one iteration to the next, and through a resume on any number of ranks."""

import functools
import math
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file

from flowrl.base.batches import Batch
from flowrl.base.distributed import World
from flowrl.base.errors import FlowRLError
from flowrl.base.files import sync
from flowrl.rollout.settings import MemoryConfig
from flowrl.rollout.store import Store

_PER_ITERATION = 10**12  # row numbers, which are thereby unique in a run
_PER_RANK = 10**8


class Experience[B: Batch](Store[B]):
    """Every batch is also a file in `folder`, named after its first row. Rows beyond the budget are read from there."""

    def __init__(self, kind: type[B], device: torch.device, budget: MemoryConfig, folder: Path, world: World) -> None:
        super().__init__(device, budget, folder)
        self._kind = kind
        self._files = folder
        self._world = world

    def begin(self, iteration: int) -> None:
        """Number the rows that follow as this iteration's, and remove what an abandoned attempt at it has left."""
        self._world.on_main(lambda: self._remove(lambda made_in: made_in >= iteration))
        self._next_row = iteration * _PER_ITERATION + self._world.rank * _PER_RANK

    def add(self, batch: B) -> range:
        file = self._path(self._next_row)
        try:
            self._files.mkdir(parents=True, exist_ok=True)
            save_file(batch.map(lambda tensor: tensor.cpu().contiguous()).tensors(), file)
            sync(file)
        except (OSError, SafetensorError) as error:
            raise FlowRLError(
                f"Cannot store observations in {self._files}: {error}. Free some disk space, then resume the run."
            ) from error
        return super().add(batch)

    def load(self, iterations: range, until_a_gap: bool = False) -> None:
        """Hold this rank's share of these iterations' files, and nothing else.

        One that is damaged is left out. With `until_a_gap`, so are all that follow it or a missing one.
        """
        self.drop_before(math.inf)
        files = [file for file in self._stored() if _iteration_of(file) in iterations]
        for file in files[self._world.rank :: self._world.size]:
            if until_a_gap and int(file.stem) != len(self):
                break
            try:
                batch = self._kind(**load_file(file))
            except SafetensorError:
                continue
            self._next_row = int(file.stem)
            super().add(batch)

    def forget_before(self, iteration: int) -> None:
        """Their files stay, until `remove_before`."""
        self.drop_before(iteration * _PER_ITERATION)

    def remove_before(self, iteration: int) -> None:
        self._world.on_main(lambda: self._remove(lambda made_in: made_in < iteration))

    def _remove(self, chosen: Callable[[int], bool]) -> None:
        for file in self._stored():
            if chosen(_iteration_of(file)):
                file.unlink()

    def _stored(self) -> list[Path]:
        return sorted(file for file in self._files.glob("*.safetensors") if file.stem.isdecimal())

    def _path(self, first_row: int) -> Path:
        return self._files / f"{first_row:018d}.safetensors"

    def _spill(self, batch: B) -> list[Callable[[], B]]:
        return [functools.partial(self._read, self._path(self._next_row), row) for row in range(len(batch))]

    def _read(self, file: Path, row: int) -> B:
        with safe_open(file, "pt") as stored:
            return self._kind(**{name: stored.get_slice(name)[row : row + 1] for name in stored.keys()})  # noqa: SIM118


def iteration_of(rows: torch.Tensor) -> torch.Tensor:
    return rows // _PER_ITERATION


def _iteration_of(file: Path) -> int:
    return int(file.stem) // _PER_ITERATION
