"""Which decisions, and which of their noisy steps, each optimiser step replays."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from flowrl.algorithms.settings import PolicyGradientConfig
from flowrl.base.batches import Batch
from flowrl.rollout.records import Episode


@dataclass(frozen=True)
class Decisions(Batch):
    """A table of the decisions to learn from. It is the same on every rank."""

    rank: Tensor  # which rank holds the prefix and the chain
    row: Tensor  # and where
    executed: Tensor
    advantage: Tensor
    steps: Tensor  # (decisions, S): which noisy steps to replay


def sample_minibatches(
    episodes: Sequence[Episode],
    advantages: np.ndarray,
    config: PolicyGradientConfig,
    steps: Sequence[int],
    steps_in_an_epoch: int,
    rng: np.random.Generator,
) -> Iterator[Decisions]:
    """All epochs' minibatches. They are sampled over all ranks' decisions, so sharding does not change them."""
    table = [
        (episode.rank, record.row, executed)
        for episode in episodes
        for record, executed in zip(episode.records, episode.executed, strict=True)
    ]
    rank, row, executed = torch.tensor(table).T
    useful = np.flatnonzero((np.abs(advantages) > config.min_advantage) & (executed.numpy() > 0))
    # Each decision goes through its noisy steps in an order of its own, so none is seen twice before all are seen.
    order = rng.permuted(np.tile(steps, (len(row), 1)), axis=1)
    for epoch in range(config.epochs if len(useful) else 0):
        chosen = order.take(epoch * steps_in_an_epoch + np.arange(steps_in_an_epoch), axis=1, mode="wrap")
        decisions = Decisions(rank, row, executed, torch.from_numpy(advantages).float(), torch.from_numpy(chosen))
        for part in np.array_split(rng.permutation(useful), math.ceil(len(useful) / config.minibatch)):
            yield decisions[torch.from_numpy(part)]
