"""Behaviour cloning: lerobot's flow-matching loss, on demonstrations."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flowrl.adapters.base import Adapter
from flowrl.algorithms.optimisers.micro_batches import MicroBatches
from flowrl.data.trajectory import Trajectory
from flowrl.rollout.buffer import ObservationBuffer
from flowrl.rollout.store import Store
from flowrl.simulation.contract import STATE

ENCODED_AT_ONCE = 16  # observations


class FlowMatchingLoss:
    """Each observation serves `repeats` samples of noise and time, which is cheaper than encoding more of them."""

    name = "demonstrations"
    weight = 1.0
    repeats_the_last_action = True
    """Past an episode's end, so that a clone learns to stay there. Otherwise those positions do not count."""

    def __init__(
        self, adapter: Adapter, store: Store[Any], batch_size: int, micro_batch_gb: float, repeats: int = 1
    ) -> None:
        self.batch_size = batch_size
        self._adapter = adapter
        self._repeats = repeats
        self._positions = adapter.learned_length
        self._buffer = ObservationBuffer(adapter, store)
        self._chunks: list[Tensor] = []  # (positions, D), for each row of the buffer
        self._lengths: list[int] = []  # how many of each one's positions count
        self._micro_batches = MicroBatches(adapter.policy, micro_batch_gb)

    def __len__(self) -> int:
        return len(self._chunks)

    @torch.no_grad()
    def add(self, episode: Trajectory, cameras: Mapping[str, str] | None = None) -> None:
        """Keep each observation, with the actions that follow it. `cameras` has the episode's key for the policy's."""
        for part in itertools.batched(episode.pictured, ENCODED_AT_ONCE):
            instructions = episode.instructions_at(part)
            states = {STATE: episode.states[list(part)]}
            if len(self._buffer) <= len(self):  # or the store came with them, from an earlier attempt
                images = episode.images(part)
                seen = {key: images[source] for key, source in cameras.items()} if cameras else images
                self._buffer.add(seen | states, instructions)
            actions = episode.chunks_from(part, self._positions)
            self._chunks.extend(self._adapter.target(self._adapter.preprocess(states, instructions, actions)).cpu())
            end = math.inf if self.repeats_the_last_action else len(episode)
            self._lengths += [int(min(self._positions, end - step)) for step in part]

    def backward(self, rng: np.random.Generator) -> Tensor:
        rows, mine = self._sample_rows(rng)
        noise, t = self._sample_noise(rng, len(rows))

        def loss_of(some: Tensor) -> Tensor:
            return self._errors(rows[some], noise[some], t[some]).sum() / len(rows)

        return self._micro_batches.backward(loss_of, mine, self.weight)

    def metrics(self) -> dict[str, float]:
        return {}

    def _sample_rows(self, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """A batch, and the places in it that this rank computes."""
        return torch.from_numpy(rng.integers(len(self), size=self.batch_size)), torch.arange(self.batch_size)

    def _sample_noise(self, rng: np.random.Generator, count: int) -> tuple[Tensor, Tensor]:
        """Noise, and times as lerobot samples them."""
        positions = min(self._adapter.length, self._positions)
        noise = rng.standard_normal((count, self._repeats, positions, self._adapter.padded_size), np.float32)
        t = 0.001 + 0.999 * rng.beta(1.5, 1, (count, self._repeats))
        return torch.from_numpy(noise), torch.from_numpy(t).float()

    def _errors(self, rows: Tensor, noise: Tensor, t: Tensor) -> Tensor:
        adapter = self._adapter
        chunks = torch.stack([self._chunks[row] for row in rows.tolist()])[:, None, : adapter.length]
        chunks, noise, t = (tensor.to(adapter.device) for tensor in (chunks, noise, t))
        velocity = adapter.velocity(self._buffer.prefixes(rows))(chunks.lerp(noise, t[..., None, None]), t)
        errors = (velocity - (noise - chunks))[..., : adapter.action_size].square()
        counted = torch.arange(errors.shape[2]) < torch.tensor([self._lengths[row] for row in rows.tolist()])[:, None]
        return (errors * counted.to(adapter.device)[:, None, :, None]).mean((1, 2, 3))
