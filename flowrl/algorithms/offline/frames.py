"""A dataset's frames, encoded once for all the rounds that use them."""

import hashlib
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from flowrl.adapters.base import Adapter
from flowrl.algorithms.flow_matching import ENCODED_AT_ONCE
from flowrl.base.distributed import World
from flowrl.base.files import locked, require_disk
from flowrl.data.dataset import Dataset
from flowrl.data.trajectory import Trajectory
from flowrl.rollout.buffer import ObservationBuffer, as_kept, storage_device
from flowrl.rollout.experience import Experience
from flowrl.rollout.player import Interrupted, Stop
from flowrl.rollout.settings import MemoryConfig
from flowrl.simulation.contract import STATE


@torch.no_grad()
def encode(
    dataset: Dataset, episodes: Sequence[Trajectory], adapter: Adapter, memory: MemoryConfig, cache: Path, stop: Stop
) -> ObservationBuffer:
    """A row for each of the episodes' `pictured` steps. What `memory` does not hold is read from the `cache`."""
    images = episodes[0].images([0])
    cameras = {key: each.shape[1:] for key, each in images.items()}
    seen = images | {STATE: episodes[0].states[:1]}
    sample = as_kept(adapter, seen, episodes[0].instructions_at([0]), cameras)
    # A prefix stands for the backbone, its precision and the processor that it runs on.
    encoder = None if adapter.trains_backbone() else sample.features.tolist()
    recipe = (dataset.fingerprint, cameras, encoder, [(each.episode, list(each.pictured)) for each in episodes])
    folder = cache / hashlib.sha256(repr(recipe).encode()).hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)

    store = Experience[Any](type(sample), storage_device(adapter), memory, folder, World())
    buffer = ObservationBuffer(adapter, store)
    buffer.cameras = cameras
    parts = [(each, list(steps)) for each in episodes for steps in itertools.batched(each.pictured, ENCODED_AT_ONCE)]
    ends = np.cumsum([len(steps) for _, steps in parts])
    with locked(folder, f"Another run is filling {folder}. Wait for it, or choose another algo.cache."):
        store.load(range(1), until_a_gap=True)
        missing = [part for part, end in zip(parts, ends, strict=True) if end > len(store)]
        require_disk(folder, sample.nbytes * (ends[-1] - len(store)), "The encoded frames", "raise algo.stride")
        for episode, steps in tqdm(missing, f"Encoding {dataset.name}", leave=False, disable=not missing):
            if stop():
                raise Interrupted
            buffer.add(episode.images(steps) | {STATE: episode.states[steps]}, episode.instructions_at(steps))
    return buffer
