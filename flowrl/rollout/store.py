"""Keeps observations or prefixes within a memory budget: on the device, then in RAM, then on disk."""

import functools
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO

import safetensors.torch
import torch
from torch import Tensor

from flowrl.base.batches import Batch
from flowrl.base.devices import to_device
from flowrl.base.errors import FlowRLError
from flowrl.base.memory import GB
from flowrl.rollout.settings import MemoryConfig


class Store[B: Batch]:
    """Rows are numbered in the order they were added. The spill file has no name, and goes when this does."""

    def __init__(self, device: torch.device, budget: MemoryConfig, folder: Path | None = None) -> None:
        self._device = device
        self._folder = folder
        self._limits = {"device": 0 if device.type == "cpu" else budget.device_gb * GB, "ram": budget.ram_gb * GB}
        self.bytes = {"device": 0, "ram": 0, "disk": 0}
        self._rows: dict[int, B | Callable[[], B]] = {}  # a row, or the function that reads it from the disk
        self._batches: dict[range, tuple[str, int]] = {}  # the tier and the bytes of each batch of rows
        self._next_row = 0
        self._file: IO[bytes] | None = None

    def __len__(self) -> int:
        return len(self._rows)

    def __contains__(self, row: int) -> bool:
        return row in self._rows

    def add(self, batch: B) -> range:
        """Returns the new rows' numbers."""
        tier = next((name for name, limit in self._limits.items() if self.bytes[name] + batch.nbytes <= limit), "disk")
        batch = batch.map(lambda tensor: tensor.to(self._device if tier == "device" else "cpu"))
        rows = self._spill(batch) if tier == "disk" else [batch[row : row + 1] for row in range(len(batch))]
        numbers = range(self._next_row, self._next_row + len(batch))
        self._rows.update(zip(numbers, rows, strict=True))
        self._next_row = numbers.stop
        self.bytes[tier] += batch.nbytes
        self._batches[numbers] = tier, batch.nbytes
        return numbers

    def drop_before(self, first_kept: float) -> None:
        for numbers in [numbers for numbers in self._batches if numbers.stop <= first_kept]:
            tier, size = self._batches.pop(numbers)
            self.bytes[tier] -= size
            for row in numbers:
                del self._rows[row]

    def gather(self, rows: list[int]) -> B:
        found = (self._rows[row] for row in rows)
        parts = [row() if callable(row) else row for row in found]
        on_host = [n for n, part in enumerate(parts) if part.device.type != self._device.type]
        if on_host:  # one pinned buffer and one copy for each column
            moved = Batch.concat([parts[n] for n in on_host]).map(lambda tensor: to_device(tensor, self._device))
            if len(on_host) == len(parts):
                return moved
            for row, n in enumerate(on_host):
                parts[n] = moved[row : row + 1]
        return Batch.concat(parts)

    def close(self) -> None:
        self._rows.clear()
        self._batches.clear()
        if self._file is not None:
            self._file.close()

    def metrics(self) -> dict[str, float]:
        return {f"memory/prefixes_{tier}_gb": size / GB for tier, size in self.bytes.items()}

    def _spill(self, batch: B) -> list[Callable[[], B]]:
        """Append each row to the file, as safetensors."""
        readers: list[Callable[[], B]] = []
        try:
            self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
            for row in range(len(batch)):
                offset = self._file.tell()
                size = self._file.write(safetensors.torch.save(batch[row : row + 1].map(Tensor.contiguous).tensors()))
                readers.append(functools.partial(_read, type(batch), self._file, offset, size))
            self._file.flush()
        except OSError as error:
            raise FlowRLError(
                f"Cannot spill prefixes to {self._folder or tempfile.gettempdir()}: {error}. Free some disk space, "
                "raise memory.ram_gb or lower train.episodes, then resume the run."
            ) from error
        return readers


def _read[B: Batch](kind: type[B], file: IO[bytes], offset: int, size: int) -> B:
    return kind(**safetensors.torch.load(os.pread(file.fileno(), size, offset)))
