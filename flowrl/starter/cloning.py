"""Trains a policy on demonstrations, on the CPU, and goes on where it was stopped."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from flowrl.adapters.smolvla.adapter import SmolVLAAdapter
from flowrl.algorithms.flow_matching import FlowMatchingLoss
from flowrl.algorithms.optimisers.optimiser import Optimiser
from flowrl.base.devices import has_fast_bf16
from flowrl.base.distributed import World
from flowrl.checkpoints.checkpoint import Checkpoint
from flowrl.data.trajectory import Trajectory
from flowrl.rollout.experience import Experience
from flowrl.rollout.settings import MemoryConfig
from flowrl.rollout.store import Store
from flowrl.starter.cache import BuildCache

_BATCH = 32  # observations
_SAVE_EVERY = 50  # steps
_WARM_UP_STEPS = 50
_WHOLE_CHUNK_EVERY = 8  # steps, in a frugal schedule
_MAX_GRAD_NORM = 1.0


@dataclass(frozen=True)
class CloneSchedule:
    steps: int
    lr: float = 3e-3
    frugal: bool = False
    """For a large expert on a CPU: compute in bf16 where that is faster, sample the noise once for each observation,
    and in most steps learn only the positions that will be executed."""

    def lr_at(self, step: int) -> float:
        return self.lr * min((step + 1) / _WARM_UP_STEPS, 1, 1.25 * (1 - step / self.steps))

    def batch_shape(self, step: int, config: Any) -> tuple[int, int]:
        """How many observations, and how many positions of their chunks."""
        if not self.frugal:
            return _BATCH, config.chunk_size
        if (step + 1) % _WHOLE_CHUNK_EVERY:
            return _BATCH, config.n_action_steps
        return math.ceil(_BATCH * config.n_action_steps / config.chunk_size), config.chunk_size


def clone(
    checkpoint: Checkpoint,
    demonstrations: Sequence[Trajectory],
    schedule: CloneSchedule,
    cache: BuildCache,
    train_backbone: bool,
    seed: int = 0,
) -> None:
    """Change the checkpoint's policy in place."""
    adapter = SmolVLAAdapter(checkpoint)
    adapter.length = adapter.config.chunk_size
    if train_backbone:
        adapter.policy.requires_grad_(True)  # a new backbone has to learn its vocabulary too
    if schedule.frugal and has_fast_bf16(adapter.device):
        adapter.expert_dtype = torch.bfloat16
        if not train_backbone:
            adapter.use_bf16_backbone()
    loss = _loss(adapter, demonstrations, schedule, cache)
    optimiser = Optimiser(adapter, World(), adam_share=0.5, betas=(0.9, 0.98))
    optimiser.terms.append(loss)

    stage = "the whole network" if train_backbone else "the expert"
    first = 0
    if saved := cache.load(stage):
        first = saved["steps"]
        adapter.set_trained(saved["weights"])
        optimiser.load_state_dict(saved)
    bar = tqdm(range(first, schedule.steps), f"Cloning {stage}", schedule.steps, initial=first, mininterval=2)
    for step in bar:
        loss.batch_size, adapter.length = schedule.batch_shape(step, adapter.config)
        optimiser.set_lr(schedule.lr_at(step))
        (value,) = optimiser.descend(np.random.default_rng([seed, step]), _MAX_GRAD_NORM)[0].values()
        bar.set_postfix(loss=f"{value.item():.4f}", refresh=False)
        if (step + 1) % _SAVE_EVERY == 0 or step + 1 == schedule.steps:
            cache.save(stage, optimiser.state_dict() | {"steps": step + 1, "weights": adapter.copy_trained()})


def _loss(
    adapter: SmolVLAAdapter, demonstrations: Sequence[Trajectory], schedule: CloneSchedule, cache: BuildCache
) -> FlowMatchingLoss:
    memory = MemoryConfig()
    store: Store[Any]
    if adapter.trains_backbone():
        store = Store(adapter.device, memory, cache.folder)
    else:  # a large backbone is slow, so its prefixes are kept for a build that is stopped
        store = Experience(adapter.prefix_type, adapter.device, memory, cache.folder / "prefixes", World())
        store.load(range(1), until_a_gap=True)
    repeats = 1 if schedule.frugal else 3 if adapter.trains_backbone() else 2
    loss = FlowMatchingLoss(adapter, store, _BATCH, memory.micro_batch_gb, repeats)
    for episode in tqdm(demonstrations, "Encoding", mininterval=2):
        loss.add(episode)
    return loss
