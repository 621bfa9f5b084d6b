"""The training loop of `algo=offline`, which plays nothing."""

import contextlib
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from flowrl.adapters.base import Adapter
from flowrl.algorithms.distillation.label_loss import LabelLoss, Labels
from flowrl.algorithms.offline.examples import Examples
from flowrl.algorithms.offline.shifts import ShiftedLoss
from flowrl.algorithms.optimisers.optimiser import Optimiser
from flowrl.algorithms.optimisers.rates import rise_and_fall, scaled_lr
from flowrl.algorithms.settings import OfflineConfig
from flowrl.base.distributed import World
from flowrl.base.errors import require
from flowrl.base.results import Result
from flowrl.checkpoints.weights import read_weights
from flowrl.reports.loggers import OpenLogger
from flowrl.rollout.player import Interrupted, Stop
from flowrl.training.run_folder import Identity, RunFolder
from flowrl.training.settings import LoopConfig

log = logging.getLogger(__name__)
FILE = "offline.json"
_WARM_UP_STEPS = 20
_MAX_GRAD_NORM = 1.0
_HELD_OUT_BATCHES = 8


@dataclass(frozen=True)
class OfflineSummary(Result):
    """It has no success rate, since only the arm can give one."""

    frames: int
    steps: int
    wall_seconds: float
    held_out_loss: list[float]  # on demonstrations, before training and after each iteration
    checkpoint: str | None = None  # the path of last/, which is not saved
    is_worse = False

    def __str__(self) -> str:
        lines = [f"It took {self.wall_seconds:.0f} s: {self.steps:,} steps on {self.frames:,} frames."]
        if losses := self.held_out_loss:
            lines.append(f"The loss on demonstrations that it left out went from {losses[0]:.4f} to {losses[-1]:.4f}.")
        lines.append(f"No success rate was measured. To compare it on the arm, add --strategy.other={self.checkpoint}")
        return "\n".join(lines)


class OfflineTrainer:
    def __init__(self, config: LoopConfig, algo: OfflineConfig, adapter: Adapter, examples: Examples) -> None:
        self._config = config
        self._algo = algo
        self._adapter = adapter
        self._examples = examples
        self._optimiser = Optimiser(adapter, World())
        self._optimiser.terms.append(self._training_loss())

    def run(
        self,
        folder: RunFolder,
        identity: Identity,
        saved: dict[str, Any] | None,
        loggers: Sequence[OpenLogger],
        stop: Stop,
    ) -> OfflineSummary:
        """Once `stop()` is true, this raises `Interrupted`. Every finished iteration has been saved."""
        iterations = self._config.train.iterations
        progress: dict[str, Any] = {"iteration": 0, "seconds": 0.0, "held_out_loss": self._held_out_loss()}
        if saved:
            progress = saved["progress"]
            self._adapter.set_trained(read_weights(folder.last))
            self._optimiser.load_state_dict(saved["learner"])
            log.info("Resuming after iteration %d.", progress["iteration"])
        steps = range(progress["iteration"] + 1, iterations + 1)
        with contextlib.ExitStack() as stack:
            opened = [stack.enter_context(contextlib.closing(new(folder.path, steps))) for new in loggers]
            for iteration in steps:
                began = time.perf_counter()
                metrics = self._iterate(iteration, stop)
                held_out = self._held_out_loss()
                if held_out:
                    metrics["demos/held_out_loss"] = held_out[0]
                progress["iteration"] = iteration
                progress["held_out_loss"] += held_out
                progress["seconds"] += time.perf_counter() - began
                for logger in opened:
                    logger.add_scalars(iteration, metrics)
                state = {
                    "identity": dict(identity.facts),
                    "progress": progress,
                    "learner": self._optimiser.state_dict(),
                }
                folder.save(iteration, self._adapter, state, best=iteration)
        done = progress["iteration"] * self._algo.teach_steps
        summary = OfflineSummary(len(self._examples.training), done, progress["seconds"], progress["held_out_loss"])
        folder.write(FILE, summary.as_dict())
        return replace(summary, checkpoint=str(folder.last))

    def _iterate(self, iteration: int, stop: Stop) -> dict[str, float]:
        algo = self._algo
        rng = np.random.default_rng([self._config.seed, iteration])
        top_lr = scaled_lr(algo.teach_lr, self._adapter)
        all_steps = self._config.train.iterations * algo.teach_steps
        losses: list[torch.Tensor] = []
        for step in range((iteration - 1) * algo.teach_steps, iteration * algo.teach_steps):
            if stop():
                raise Interrupted
            self._optimiser.set_lr(top_lr * rise_and_fall(step, all_steps, _WARM_UP_STEPS))
            losses += self._optimiser.descend(rng, _MAX_GRAD_NORM)[0].values()
        loss = torch.stack(losses).nanmean().item()
        require(np.isfinite(loss), "The loss is not finite. Lower algo.teach_lr.")
        return {"loss/labels": loss}

    @torch.no_grad()
    def _held_out_loss(self) -> list[float]:
        """Empty if nothing is held out. The frames and the noise are always the same, so a change is the policy's."""
        if self._examples.held_out is None:
            return []
        loss = self._loss_on(self._examples.held_out)
        rng = np.random.default_rng(0)
        return [float(np.mean([loss.backward(rng).item() for _ in range(_HELD_OUT_BATCHES)]))]

    def _training_loss(self) -> LabelLoss:
        std = self._algo.state_shift * self._examples.joint_spread
        if self._adapter.trains_backbone() and std.any():
            limits = (self._algo.teach_batch, self._config.memory.micro_batch_gb)
            return ShiftedLoss(self._adapter, self._examples, std, *limits)
        return self._loss_on(self._examples.training)

    def _loss_on(self, labels: Labels) -> LabelLoss:
        adapter = self._adapter
        limits = (self._algo.teach_batch, self._config.memory.micro_batch_gb)
        loss = LabelLoss(adapter, adapter.over_the_whole_chunk(), self._examples, *limits)
        loss.labels = labels
        return loss
