"""Observations that are kept to train the policy on."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from flowrl.adapters.base import Adapter
from flowrl.adapters.prefix import Encoded, PrefixWithStem
from flowrl.base.batches import Batch
from flowrl.base.devices import to_device
from flowrl.rollout.store import Store
from flowrl.simulation.contract import STATE

Cameras = Mapping[str, tuple[int, ...]]  # lerobot's key: (height, width, 3)


@dataclass(frozen=True)
class Frames(Batch):
    """Raw observations."""

    pixels: Tensor  # (B, bytes), one camera after the other
    state: Tensor  # (B, state size), in the env's units
    instruction: Tensor  # (B, bytes) of UTF-8, padded with zeros

    @classmethod
    def pack(cls, seen: Mapping[str, np.ndarray], instructions: Sequence[str], cameras: Cameras) -> "Frames":
        pixels = np.hstack([seen[key].reshape(len(instructions), -1) for key in cameras])
        return cls(torch.from_numpy(pixels), torch.tensor(seen[STATE]), _as_bytes(instructions))

    def unpack(self, cameras: Cameras) -> tuple[dict[str, np.ndarray], list[str]]:
        columns = self.pixels.cpu().split([math.prod(shape) for shape in cameras.values()], dim=1)
        images = {key: column.reshape(-1, *cameras[key]).numpy() for key, column in zip(cameras, columns, strict=True)}
        return images | {STATE: self.state.cpu().numpy()}, _as_texts(self.instruction)


@dataclass(frozen=True)
class Stems(Batch):
    """Observations whose images have been through the vision encoder's frozen layers."""

    stem: Tensor
    state: Tensor
    instruction: Tensor


def _as_bytes(texts: Sequence[str]) -> Tensor:
    return pad_sequence([torch.tensor(list(text.encode()), dtype=torch.uint8) for text in texts], batch_first=True)


def _as_texts(rows: Tensor) -> list[str]:
    return [bytes(row).rstrip(b"\0").decode() for row in rows.tolist()]


def kept_type(adapter: Adapter) -> type[Any]:
    """An observation is kept as far through the backbone as that is frozen."""
    if not adapter.trains_backbone():
        return adapter.prefix_type
    return Frames if adapter.stem_layers is None else Stems


@torch.no_grad()
def as_kept(
    adapter: Adapter,
    seen: Mapping[str, np.ndarray],
    instructions: Sequence[str],
    cameras: Cameras,
    prefix: Encoded | None = None,
) -> Any:
    """Observations as their `kept_type`. A `prefix` saves encoding them again."""
    if kept_type(adapter) is Frames:
        return Frames.pack(seen, instructions, cameras)
    prefix = adapter.prefix_of(seen, instructions) if prefix is None else prefix
    if isinstance(prefix, PrefixWithStem):
        return Stems(prefix.stem, torch.tensor(seen[STATE]), _as_bytes(instructions))
    return prefix


def storage_device(adapter: Adapter) -> torch.device:
    """For an `ObservationBuffer`'s store. Frames and stems stay on the host, where preprocessing begins."""
    return torch.device("cpu") if adapter.trains_backbone() else adapter.device


class ObservationBuffer:
    """Takes observations, and gives their prefixes under the present weights."""

    def __init__(self, adapter: Adapter, store: Store[Any]) -> None:
        self._adapter = adapter
        self._store = store
        self.cameras: Cameras = {}  # of the frames; the first that are added set it

    def __len__(self) -> int:
        return len(self._store)

    def add(self, seen: Mapping[str, np.ndarray], instructions: Sequence[str], prefix: Encoded | None = None) -> range:
        """Returns the new rows' numbers."""
        self.cameras = self.cameras or {key: images.shape[1:] for key, images in seen.items() if key != STATE}
        return self._store.add(as_kept(self._adapter, seen, instructions, self.cameras, prefix))

    def prefixes(self, rows: Tensor, state_shifts: Tensor | None = None) -> Encoded:
        """A stored prefix cannot have its state shifted, since that is built in."""
        stored = self._store.gather(rows.tolist())
        if state_shifts is not None:
            stored = replace(stored, state=stored.state + state_shifts)
        if isinstance(stored, Frames):
            return self._adapter.prefix_of(*stored.unpack(self.cameras))
        if isinstance(stored, Stems):
            stem = to_device(stored.stem, self._adapter.device)
            return self._adapter.prefix_of({STATE: stored.state.numpy()}, _as_texts(stored.instruction), stem)
        return stored
