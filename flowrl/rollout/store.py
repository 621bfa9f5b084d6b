"""Keeps an iteration's prefixes within a memory budget: on the device, then in RAM, then on disk."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import torch

from flowrl.adapters.prefix import Prefix
from flowrl.errors import FlowRLError, require_within
from flowrl.hardware import GB, to_device


@dataclass
class MemoryConfig:
    device_gb: float = 2.0  # for prefixes on a GPU; unused on a CPU
    ram_gb: float = 8.0  # for prefixes in RAM; the rest go to a file in the run folder
    micro_batch_gb: float = 2.0  # for the activations of one forward and backward pass

    def __post_init__(self) -> None:
        require_within("memory", self, device_gb=(0, 10_000), ram_gb=(0, 100_000), micro_batch_gb=(0, 10_000))


@dataclass(frozen=True)
class _Spilled:
    """A row in the file, where the bytes of its tensors follow each other."""

    offset: int
    layout: list[tuple[torch.Size, torch.dtype]]


class PrefixStore:
    """Rows are numbered in the order they were added. The spill file has no name, and goes when this does."""

    def __init__(self, device: torch.device, budget: MemoryConfig, folder: Path | None = None) -> None:
        self._device, self._folder = device, folder
        self._limits = {"device": 0 if device.type == "cpu" else budget.device_gb * GB, "ram": budget.ram_gb * GB}
        self.bytes = {"device": 0, "ram": 0, "disk": 0}
        self._rows: list[Prefix | _Spilled] = []
        self._file: IO[bytes] | None = None

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, prefix: Prefix) -> None:
        tier = next((name for name, limit in self._limits.items() if self.bytes[name] + prefix.nbytes <= limit), None)
        if tier != "device":
            prefix = prefix.map(torch.Tensor.cpu)
        if tier is None:
            self._rows += self._spill(prefix)
        else:
            self._rows += [prefix[row : row + 1] for row in range(len(prefix))]
            self.bytes[tier] += prefix.nbytes

    def gather(self, rows: list[int]) -> Prefix:
        return Prefix.concat([self._fetch(self._rows[row]) for row in rows])

    def close(self) -> None:
        self._rows.clear()
        if self._file is not None:
            self._file.close()

    def _spill(self, prefix: Prefix) -> list[_Spilled]:
        tensors = prefix.tensors().values()
        content = torch.cat([tensor.flatten(1).contiguous().view(torch.uint8) for tensor in tensors], dim=1).numpy()
        try:
            self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
            self._file.write(content.data)
            self._file.flush()
        except OSError as error:
            raise FlowRLError(
                f"Cannot spill prefixes to {self._folder or tempfile.gettempdir()}: {error}. Free some disk space, "
                "raise memory.ram_gb or lower train.episodes, then resume the run."
            ) from error
        layout, first = [(tensor[:1].shape, tensor.dtype) for tensor in tensors], self.bytes["disk"]
        self.bytes["disk"] += content.nbytes
        return [_Spilled(offset, layout) for offset in range(first, self.bytes["disk"], content.shape[1])]

    def _fetch(self, row: Prefix | _Spilled) -> Prefix:
        if isinstance(row, _Spilled):
            assert self._file is not None
            tensors = [torch.empty(shape, dtype=dtype) for shape, dtype in row.layout]
            os.preadv(self._file.fileno(), [tensor.view(torch.uint8).numpy().data for tensor in tensors], row.offset)
            row = Prefix(*tensors)
        return row if self._device.type == "cpu" else row.map(lambda tensor: to_device(tensor, self._device))
