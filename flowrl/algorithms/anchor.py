"""Holds the tasks that are not trained to the starting policy, whatever the algorithm.

The starting policy plays them once. Its estimates of the chunk are noted at a few points of each decision's flow, and
the loss is how far the present policy's estimates are from those. So it is zero until the weights change.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from flowrl.adapters.base import Adapter
from flowrl.adapters.prefix import Encoded
from flowrl.algorithms.optimisers.micro_batches import MicroBatches
from flowrl.base.batches import Batch
from flowrl.policy.flow import FlowRL
from flowrl.policy.noise.base import flow_times
from flowrl.rollout.actors import FlowActor, Observations, sample_normal
from flowrl.rollout.buffer import ObservationBuffer, storage_device
from flowrl.rollout.player import Player, Stop
from flowrl.rollout.records import Start
from flowrl.rollout.settings import MemoryConfig
from flowrl.rollout.store import Store

_NOTED_POINTS = 8  # of each decision's flow
_POINTS_IN_A_STEP = 2
_BATCH = 16  # decisions per optimiser step, over all ranks
_QUADRATIC_WITHIN = 0.1  # normalised units


@dataclass(frozen=True)
class _Points(Batch):
    noisy: Tensor  # (decisions, points, length, D)
    time: Tensor  # (decisions, points)
    estimate: Tensor  # of the starting policy, shaped as `noisy`


class _NotingActor(FlowActor):
    def __init__(self, adapter: Adapter, observations: ObservationBuffer, points: Store[_Points]) -> None:
        super().__init__(FlowRL(adapter))
        self._observations = observations
        self._points = points

    def record(self, observations: Observations, prefix: Encoded, chunk: Tensor) -> range:
        adapter = self.adapter
        generators = observations.exploration_generators
        latent = sample_normal(generators, (_NOTED_POINTS, adapter.length, adapter.padded_size)).to(adapter.device)
        steps = np.stack([generator.integers(adapter.steps, size=_NOTED_POINTS) for generator in generators])
        time = flow_times(adapter.steps)[steps].to(adapter.device)
        velocity = adapter.velocity(prefix)
        noisy = adapter.predict_clean(velocity, latent, torch.ones_like(time)).lerp(latent, time[..., None, None])
        self._points.add(_Points(noisy, time, adapter.predict_clean(velocity, noisy, time)))
        return self._observations.add(observations.seen, observations.instructions, prefix)


class AnchorLoss:
    """What does not fit in `memory` lies in a file without a name, in `folder`."""

    name = "kept_tasks"

    def __init__(self, adapter: Adapter, player: Player, weight: float, memory: MemoryConfig, folder: Path) -> None:
        self.weight = weight
        self._adapter = adapter
        self._player = player
        self._observations = ObservationBuffer(adapter, Store(storage_device(adapter), memory, folder))
        self._points = Store[_Points](adapter.device, memory, folder)
        self._micro_batches = MicroBatches(adapter.policy, memory.micro_batch_gb)
        self._episodes: list[list[int]] = []  # the rows of each that this rank played

    def play(self, env_seeds: Sequence[int], stop: Stop) -> None:
        """The adapter has to hold the starting policy."""
        actor = _NotingActor(self._adapter, self._observations, self._points)
        rollout = self._player.play(actor, list(map(Start, env_seeds)), stop)
        self._episodes = [episode.records for episode in rollout.episodes if episode.rank == self._player.world.rank]

    def backward(self, rng: np.random.Generator) -> Tensor:
        """Every episode counts the same, or a failure that stands still until its time limit would count most."""
        world = self._player.world
        chances = rng.random((_BATCH, 2))[world.rank :: world.size]
        points = torch.from_numpy(rng.choice(_NOTED_POINTS, _POINTS_IN_A_STEP, replace=False))
        rows = [_pick(_pick(self._episodes, episode), decision) for episode, decision in chances if self._episodes]
        return self._micro_batches.backward(
            lambda some: self._errors(some, points).sum() / _BATCH, torch.tensor(rows), self.weight
        )

    def metrics(self) -> dict[str, float]:
        return {}

    def _errors(self, rows: Tensor, points: Tensor) -> Tensor:
        adapter = self._adapter
        noted = self._points.gather(rows.tolist()).map(lambda tensor: tensor[:, points])
        velocity = adapter.velocity(self._observations.prefixes(rows))
        estimate = adapter.predict_clean(velocity, noted.noisy, noted.time)
        errors = F.smooth_l1_loss(estimate, noted.estimate, reduction="none", beta=_QUADRATIC_WITHIN)
        return errors[..., : adapter.action_size].mean((1, 2, 3))


def _pick[T](items: Sequence[T], chance: float) -> T:
    return items[int(chance * len(items))]
