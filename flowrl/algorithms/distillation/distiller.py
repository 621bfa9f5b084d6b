"""Fits the policy to a label for each stored observation."""

import contextlib
import math
import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flowrl.algorithms.base import AlgoConfig, Iteration, Probe, Setup
from flowrl.algorithms.distillation.continuation import continued
from flowrl.algorithms.distillation.dataset import AggregatedDataset, Decisions
from flowrl.algorithms.distillation.label_loss import LabelLoss, Labels
from flowrl.algorithms.optimisers.lora import LoRA
from flowrl.algorithms.optimisers.optimiser import Optimiser
from flowrl.base import devices, memory
from flowrl.base.errors import require, require_within
from flowrl.rollout.records import Rollout

_WARM_UP_STEPS = 5
_LAST_PHASE = 4  # the last iteration takes so many times as many steps; the others only prepare the next rollout
_MAX_GRAD_NORM = 1.0
_NOMINAL_WIDTH = 256  # at one learning rate, Muon's step changes a wider matrix's output more


@dataclass
class DistillationConfig(AlgoConfig):
    teach_steps: int = 100  # optimiser steps per iteration
    teach_batch: int = 32  # observations per step, over all ranks
    teach_lr: float = 3e-3  # for a narrow expert; a wide one gets less. It falls to 0 within each iteration.
    train_backbone: bool = False  # store frames instead of prefixes, and train the backbone on the same labels
    lora_rank: int = 0  # above 0, train the backbone with LoRA, which takes less memory; checkpoints stay plain
    backbone_lr_share: float = 0.3
    keep_iterations: int = 32  # older observations are dropped, which bounds the disk space
    bf16: bool = False  # compute the expert in bf16, as stock lerobot does, where the hardware is faster that way
    whole_chunk: bool = True  # also teach the positions after the executed ones, which real-time chunking plays

    def __post_init__(self) -> None:
        count = (1, 1_000_000)
        require_within("algo", self, teach_steps=count, teach_batch=(1, 65_536), keep_iterations=count)
        require_within("algo", self, teach_lr=(0, 0.1), backbone_lr_share=(0, 10), lora_rank=(0, 1024))


class Distiller:
    def __init__(self, config: DistillationConfig, setup: Setup) -> None:
        self._config = config
        self._adapter = adapter = setup.adapter
        widest = max(max(weight.shape) for weight in adapter.trained().values())
        self._lr = config.teach_lr * min(1, math.sqrt(_NOMINAL_WIDTH / widest))
        self._lora = LoRA(adapter, config.lora_rank, setup.seed) if config.lora_rank else None
        if config.train_backbone and not self._lora:
            adapter.unfreeze_backbone()
        if config.bf16 and devices.has_fast_bf16(adapter.device):
            adapter.use_bf16_expert()
        self.dataset = AggregatedDataset(
            adapter, setup.spec.cameras, setup.memory, setup.folder, setup.world, config.keep_iterations
        )
        factors = self._lora.factors if self._lora else ()
        self.optimiser = Optimiser(adapter, setup.world, backbone_share=config.backbone_lr_share, extra=factors)
        # The next observation's relative actions would refer to another state.
        goes_on = config.whole_chunk and not adapter.checkpoint.processors.has_relative_actions
        taught = adapter.over_the_whole_chunk() if goes_on else adapter
        self._positions = taught.learned_length if goes_on else adapter.executed
        self._loss = LabelLoss(adapter, taught, self.dataset, config.teach_batch, setup.memory.micro_batch_gb)
        self.optimiser.terms.append(self._loss)

    def labels(self, decisions: Decisions, chunks: Tensor, lengths: Tensor, priority: Tensor) -> Labels:
        """From a chunk of the executed positions for each decision."""
        return Labels(decisions.row, *continued(decisions, chunks, lengths, self._positions), priority)

    def distil(self, labels: Labels, iteration: Iteration) -> dict[str, float]:
        began = time.perf_counter()
        self._loss.labels = labels
        steps = self._config.teach_steps * (_LAST_PHASE if iteration.is_last else 1)
        figures = []
        with self._phase(iteration.rng):
            for step in range(steps):
                rise = (step + 1) / _WARM_UP_STEPS
                fall = 1 - step / steps
                lr = self._lr * iteration.step_scale * min(rise, fall)
                self.optimiser.set_lr(lr, extra_lr=lr * self._config.backbone_lr_share)
                losses, norm = self.optimiser.descend(iteration.rng, _MAX_GRAD_NORM)
                figures.append(losses | {"update/grad_norm": norm})

        columns = {name: torch.stack([figure[name] for figure in figures]) for name in figures[0]}
        taken = int(columns["update/grad_norm"].isfinite().sum())
        metrics = {
            name: values[values.isfinite()].mean().item() for name, values in columns.items() if values.isfinite().any()
        }
        metrics |= {"update/steps": taken, "faults/skipped_steps": steps - taken, "train/labels": len(labels)}
        return metrics | self.dataset.experience.metrics() | {"time/teach": time.perf_counter() - began}

    def _phase(self, rng: np.random.Generator) -> contextlib.AbstractContextManager[None]:
        return self._lora.phase(rng) if self._lora else contextlib.nullcontext()

    def probe(self, rollout: Rollout, iterations: int, episodes: int) -> Probe:
        decisions = self.dataset.keep(rollout.episodes, [True] * len(rollout.episodes), 0)
        assert decisions is not None
        labels = self.labels(decisions, decisions.chunk, decisions.executed, decisions.reward)
        longest = torch.full_like(labels.length, self._positions)  # which take the most time and memory
        self._loss.labels = replace(labels, length=longest)
        rng = np.random.default_rng(0)
        with self._phase(rng):
            self.optimiser.begin(rng)  # the first time also sizes the micro-batches
            began = time.perf_counter()
            self.optimiser.begin(rng)
            devices.synchronize(self._adapter.device)
            per_step = time.perf_counter() - began
        growth = min(iterations, self._config.keep_iterations) * episodes / len(rollout.episodes)
        stored = sum(self.dataset.experience.bytes.values()) * growth / memory.GB
        return Probe((iterations + _LAST_PHASE - 1) * self._config.teach_steps * per_step, stored)

    def state_dict(self) -> dict[str, Any]:
        lora = {"lora": self._lora.state_dict()} if self._lora else {}
        return self.optimiser.state_dict() | {"replay": self.dataset.state_dict()} | lora

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self._lora:
            require("lora" in state, "This run began without LoRA. Remove algo.lora_rank, or start a new run from it.")
            self._lora.load_state_dict(state["lora"])
        self.optimiser.load_state_dict(state)
        self.dataset.load_state_dict(state["replay"])
