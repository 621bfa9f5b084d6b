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
from flowrl.adapters.prefix import Encoded
from flowrl.base.batches import Batch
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
        texts = [torch.tensor(list(text.encode()), dtype=torch.uint8) for text in instructions]
        return cls(torch.from_numpy(pixels), torch.tensor(seen[STATE]), pad_sequence(texts, batch_first=True))

    def unpack(self, cameras: Cameras) -> tuple[dict[str, np.ndarray], list[str]]:
        columns = self.pixels.cpu().split([math.prod(shape) for shape in cameras.values()], dim=1)
        images = {key: column.reshape(-1, *cameras[key]).numpy() for key, column in zip(cameras, columns, strict=True)}
        instructions = [bytes(text).rstrip(b"\0").decode() for text in self.instruction.tolist()]
        return images | {STATE: self.state.cpu().numpy()}, instructions


def storage_device(adapter: Adapter) -> torch.device:
    """For an `ObservationBuffer`'s store. Frames stay on the host, where preprocessing begins."""
    return torch.device("cpu") if adapter.trains_backbone() else adapter.device


class ObservationBuffer:
    """Keeps each observation as the backbone's prefix or, if the backbone is being trained, as raw frames."""

    def __init__(self, adapter: Adapter, store: Store[Any]) -> None:
        self._adapter = adapter
        self._store = store
        self._keeps_frames = adapter.trains_backbone()
        self.cameras: Cameras = {}  # of the frames; the first that are added set it

    def __len__(self) -> int:
        return len(self._store)

    @torch.no_grad()
    def add(self, seen: Mapping[str, np.ndarray], instructions: Sequence[str], prefix: Encoded | None = None) -> range:
        """Returns the new rows' numbers. A `prefix` saves encoding the observations again."""
        if self._keeps_frames:
            self.cameras = self.cameras or {key: images.shape[1:] for key, images in seen.items() if key != STATE}
            return self._store.add(Frames.pack(seen, instructions, self.cameras))
        return self._store.add(self._adapter.prefix_of(seen, instructions) if prefix is None else prefix)

    def prefixes(self, rows: Tensor, state_shifts: Tensor | None = None) -> Encoded:
        """Only raw frames can have their states shifted, since a prefix has its state built in."""
        stored = self._store.gather(rows.tolist())
        if state_shifts is not None:
            stored = replace(stored, state=stored.state + state_shifts)
        return self._adapter.prefix_of(*stored.unpack(self.cameras)) if self._keeps_frames else stored
