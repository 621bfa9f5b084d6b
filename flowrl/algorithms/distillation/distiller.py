"""Fits the policy to a label for each stored observation."""

import contextlib
import time
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flowrl.algorithms.base import Iteration, Probe, Setup
from flowrl.algorithms.distillation.continuation import continued
from flowrl.algorithms.distillation.dataset import AggregatedDataset, Decisions, Origin
from flowrl.algorithms.distillation.label_loss import LabelLoss, Labels
from flowrl.algorithms.distillation.overstep import Overstep
from flowrl.algorithms.optimisers.muon import Muon
from flowrl.algorithms.optimisers.optimiser import Optimiser
from flowrl.algorithms.optimisers.rates import expert_width, rise_and_fall, scaled_lr
from flowrl.algorithms.optimisers.whitening import WhitenedMuon
from flowrl.algorithms.settings import DistillationConfig
from flowrl.base import devices, memory
from flowrl.base.batches import Batch
from flowrl.base.errors import require
from flowrl.rollout.records import Rollout

_WARM_UP_STEPS = 5
_LAST_PHASE = 4  # the last iteration takes so many times as many steps; the others only prepare the next rollout
_MAX_GRAD_NORM = 1.0
_WHITENED_UP_TO = 1024  # the expert's width. Nearly all of a wider one's layers have too many inputs to be whitened.
_HOLD_SHARE = 0.15  # of each batch, from after a success


class Distiller:
    def __init__(self, config: DistillationConfig, setup: Setup) -> None:
        self._config = config
        self._adapter = adapter = setup.adapter
        self._lr = scaled_lr(config.teach_lr, adapter)
        self._lora = setup.lora
        self.dataset = AggregatedDataset(
            adapter, setup.spec, setup.memory, setup.folder, setup.world, config.keep_iterations
        )
        factors = self._lora.factors if self._lora else ()
        muon = WhitenedMuon if expert_width(adapter) <= _WHITENED_UP_TO else Muon
        self.optimiser = Optimiser(adapter, setup.world, muon, backbone_share=config.backbone_lr_share, extra=factors)
        # The next observation's relative actions would refer to another state.
        goes_on = config.whole_chunk and not adapter.checkpoint.processors.has_relative_actions
        taught = adapter.over_the_whole_chunk() if goes_on else adapter
        self._positions = taught.learned_length if goes_on else adapter.executed
        sizes = config.teach_batch, setup.memory.micro_batch_gb
        self.overstep = Overstep.of(adapter, setup.spec)
        self._loss = LabelLoss(adapter, taught, self.dataset, *sizes, self.overstep)
        self.optimiser.terms.append(self._loss)

    def labels(self, decisions: Decisions, chunks: Tensor, lengths: Tensor, priority: Tensor) -> Labels:
        """From a chunk of the executed positions for each decision."""
        return Labels(decisions.row, *continued(decisions, chunks, lengths, self._positions), priority)

    def distil(self, labels: Labels, iteration: Iteration) -> dict[str, float]:
        began = time.perf_counter()
        self._loss.labels = self._with_holds(labels)
        steps = self._config.teach_steps * (_LAST_PHASE if iteration.is_last else 1)
        figures = []
        with self._phase(iteration.rng):
            for step in range(steps):
                lr = self._lr * iteration.step_scale * rise_and_fall(step, steps, _WARM_UP_STEPS)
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

    def _with_holds(self, labels: Labels) -> Labels:
        assert self.dataset.decisions is not None
        holds = self.dataset.decisions[self.dataset.decisions.origin == Origin.HOLD]
        if not len(holds):
            return labels
        chunks = holds.chunk[:, torch.arange(self._positions).clamp_max(self._adapter.executed - 1)]
        each = float(labels.priority.sum()) / len(holds) * _HOLD_SHARE / (1 - _HOLD_SHARE)
        priority = labels.priority.new_full((len(holds),), each)
        return Batch.concat([labels, Labels(holds.row, chunks, torch.full_like(holds.row, self._positions), priority)])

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
            per_step = devices.seconds_when_warm(lambda: self.optimiser.begin(rng), self._adapter.device)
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
