"""Raw observations, which are stored when the backbone is trained, since its prefixes would go stale."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from flowrl.base.batches import Batch
from flowrl.simulation.contract import STATE

Cameras = Mapping[str, tuple[int, ...]]  # lerobot's key: (height, width, 3)


@dataclass(frozen=True)
class Frames(Batch):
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
