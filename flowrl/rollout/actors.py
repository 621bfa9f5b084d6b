"""Actors turn a batch of observations into chunks of actions."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from flowrl.adapters.base import Adapter
from flowrl.adapters.prefix import Encoded
from flowrl.adapters.stock import StockPolicy
from flowrl.base import devices
from flowrl.base.batches import Batch
from flowrl.policy.chain import Chain
from flowrl.policy.flow import FlowRL
from flowrl.rollout.records import Episode, Exploration, Explored, Rollout
from flowrl.rollout.store import Store

_SMALL_MODEL = 20_000_000  # parameters


@dataclass(frozen=True)
class Observations:
    """The episodes that wait for a decision."""

    seen: dict[str, np.ndarray]  # under lerobot's keys: the state and, for an actor that needs them, the images
    instructions: list[str]
    privileged: np.ndarray  # (B, size), the simulator's state
    time_used: np.ndarray  # (B, 1), as a share of the limit
    episodes: list[Episode]
    latent_generators: list[np.random.Generator]  # for the flow's initial noise; a group's members sample the same
    exploration_generators: list[np.random.Generator]
    seconds: defaultdict[str, float]  # an actor may add the time of its phases here


@dataclass(frozen=True)
class Recorded[R]:
    """Actions, with a record of each decision to learn from. The player adds those to each `Episode.records`."""

    actions: np.ndarray
    records: Sequence[R]
    abandoned: Sequence[int] = ()  # the rows whose episodes end here, without these actions


class Actor(Protocol):
    observes: bool  # whether it needs the cameras
    threads: int | None  # for torch while it plays, if not all

    def act(self, observations: Observations) -> np.ndarray | Recorded[Any]:
        """(B, N, A), in the env's units."""


def sample_normal(generators: Sequence[np.random.Generator], shape: tuple[int, ...]) -> Tensor:
    return torch.from_numpy(np.stack([generator.standard_normal(shape, np.float32) for generator in generators]))


class _PolicyActor:
    """With `zero_noise`, the flow starts from zeros instead of noise. That is the cheapest gain a user can have."""

    observes = True

    def __init__(self, adapter: Adapter, zero_noise: bool) -> None:
        self.adapter = adapter
        self._zero_noise = zero_noise
        # A small model shares the cores with the workers, and its threads would spend their time waiting for them.
        small = sum(weight.numel() for weight in adapter.policy.parameters()) < _SMALL_MODEL
        self.threads = 1 if small else None

    def _latent(self, observations: Observations) -> Tensor:
        """The whole chunk's worth is sampled, so that policies that execute different lengths get the same noise."""
        latent = sample_normal(observations.latent_generators, self.adapter.noise_shape)
        return devices.to_device(latent.zero_() if self._zero_noise else latent, self.adapter.device)


class StockActor(_PolicyActor):
    """Plays a checkpoint of `adapter` through stock lerobot."""

    def __init__(self, stock: StockPolicy, adapter: Adapter, zero_noise: bool = False) -> None:
        super().__init__(adapter, zero_noise)
        self._stock = stock

    def act(self, observations: Observations) -> np.ndarray:
        return self._stock.act(observations.seen, observations.instructions, self._latent(observations))


class FlowActor(_PolicyActor):
    """Plays the weights that are being trained, without exploring."""

    def __init__(self, policy: FlowRL, zero_noise: bool = False) -> None:
        super().__init__(policy.adapter, zero_noise)
        self.policy = policy

    @staticmethod
    def of(adapter: Adapter, zero_noise: bool = False) -> "FlowActor":
        return FlowActor(FlowRL(adapter), zero_noise)

    def act(self, observations: Observations) -> np.ndarray | Recorded[Any]:
        adapter = self.adapter
        began = time.perf_counter()
        prefix = adapter.prefix_of(observations.seen, observations.instructions)
        encoded = devices.Mark(adapter.device)
        chunk = self.decide(observations, prefix, self._latent(observations)[:, : adapter.length])
        records = self.record(observations, prefix, chunk)
        actions = adapter.postprocess(chunk)
        denoising = encoded.seconds_since()
        observations.seconds["denoise"] += denoising
        observations.seconds["encode"] += time.perf_counter() - began - denoising
        return Recorded(actions, records) if records else actions

    def decide(self, observations: Observations, prefix: Encoded, latent: Tensor) -> Tensor:
        """The normalised chunk. A subclass explores here."""
        return self.policy.sample(prefix, latent)[0]

    def record(self, observations: Observations, prefix: Encoded, chunk: Tensor) -> Sequence[Any]:
        """A subclass that is learned from returns a record of each decision."""
        return ()


class Explorer(FlowActor):
    """Plays with the noise scheme."""

    def decide(self, observations: Observations, prefix: Encoded, latent: Tensor) -> Tensor:
        return self.explore(observations, prefix, latent)[0]

    def explore(self, observations: Observations, prefix: Encoded, latent: Tensor) -> tuple[Tensor, Chain]:
        eps = sample_normal(observations.exploration_generators, self.policy.eps_shape)
        chunk, chain = self.policy.sample(prefix, latent, devices.to_device(eps, self.adapter.device))
        assert chain is not None
        return chunk, chain


class RecordingExplorer(Explorer):
    """Also keeps what a policy gradient needs: each decision's prefix and chain, and the critic's input."""

    def __init__(self, policy: FlowRL, prefixes: Store[Encoded]) -> None:
        super().__init__(policy)
        self._prefixes = prefixes
        self._chains: list[Chain] = []

    def decide(self, observations: Observations, prefix: Encoded, latent: Tensor) -> Tensor:
        chunk, chain = self.explore(observations, prefix, latent)
        self._chains.append(chain.map(Tensor.cpu))
        return chunk

    def record(self, observations: Observations, prefix: Encoded, chunk: Tensor) -> list[Explored]:
        states = np.hstack([prefix.state.cpu().numpy(), observations.time_used])
        columns = prefix.features.cpu().numpy(), states, chunk.cpu().numpy()
        return list(map(Explored, self._prefixes.add(prefix), *columns))

    def recorded(self, rollout: Rollout) -> Exploration:
        no_chain = Chain(*torch.empty(5, 0))  # a rank may get no episode
        chain = Batch.concat(self._chains or [no_chain])
        return Exploration(rollout.episodes, rollout.faulty, rollout.seconds, self._prefixes, chain)
