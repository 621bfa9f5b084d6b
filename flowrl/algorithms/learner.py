"""One policy update: epochs of clipped steps, inside a KL trust region that also sets the step size."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flowrl.algorithms.config import SCHEDULES, AlgoConfig
from flowrl.algorithms.muon import Muon, is_hidden_matrix
from flowrl.algorithms.objective import Decisions, Objective, Totals
from flowrl.distributed import World
from flowrl.policy import FlowRL
from flowrl.rollout.records import Rollout

_PULL_BACKS = 6
_ADAM_SHARE = 0.2  # of Muon's rate: the biases and action projections move every output at once
_MAX_LR = 1e-2


class Learner:
    """Updates `policy` from rollouts.

    Args:
        train_steps: How many of a decision's noisy steps are replayed in an epoch; by default all.
        micro_batch_gb: The memory that one forward and backward pass may use.
    """

    def __init__(
        self,
        policy: FlowRL,
        config: AlgoConfig,
        train_steps: int | None = None,
        micro_batch_gb: float = 2.0,
        world: World | None = None,
    ) -> None:
        self.policy, self.config, self._world = policy, config, world or World()
        self.estimator = config.build()
        self.objective = Objective(policy, config, micro_batch_gb, self._world.rank)
        self.lr = config.lr
        self._train_steps = train_steps
        expert = policy.adapter.trained()
        sigmas = [weight for weight in policy.noise.parameters() if weight.requires_grad]
        self._weights = [*expert.values(), *sigmas]
        by_muon = [name for name in expert if config.optimizer == "muon" and is_hidden_matrix(name, expert[name])]
        by_adam = [weight for name, weight in expert.items() if name not in by_muon]
        groups = [{"params": by_adam}, {"params": sigmas}]
        self._optimizers: list[Any] = [torch.optim.Adam(groups, fused=True)]
        if by_muon:
            self._optimizers.append(Muon([expert[name] for name in by_muon], lr=0))
        # All gradients are views of one buffer: one message between ranks, one norm, one check for NaN.
        self.gradient = torch.zeros(sum(weight.numel() for weight in self._weights), device=policy.adapter.device)
        for weight, part in zip(self._weights, self.gradient.split([w.numel() for w in self._weights]), strict=True):
            weight.grad = part.view_as(weight)

    def update(
        self, rollout: Rollout, rewards: Sequence[np.ndarray], rng: np.random.Generator, progress: float = 0.0
    ) -> dict[str, float]:
        """Learn from one rollout, given each episode's rewards per decision. `progress` runs from 0 to 1."""
        if not rollout.episodes:
            return {}
        advantages, metrics = self.estimator(rollout.episodes, rewards, rng)
        minibatches = list(self.minibatches(rollout, advantages, rng))
        if not minibatches:
            return metrics

        decay = SCHEDULES[self.config.schedule](progress)
        self._set_lr(decay)
        before = [weight.detach().to("cpu", copy=True) for weight in self._weights]
        metrics |= {"update/lr": self.lr * decay} | self._descend(rollout, minibatches)

        reached = self._measure(rollout, minibatches[0])
        self._adapt_lr(_kl(reached), decay, metrics["update/steps"] / len(minibatches))
        reached = self._pull_back(rollout, minibatches[0], reached, before)
        by_step = zip(self.policy.noise.noisy_steps, reached.kl_by_step.tolist(), strict=True)
        return metrics | {"update/kl": _kl(reached)} | {f"kl/step_{k}": kl for k, kl in by_step if math.isfinite(kl)}

    def minibatches(self, rollout: Rollout, advantages: np.ndarray, rng: np.random.Generator) -> Iterator[Decisions]:
        """All epochs' minibatches. They are drawn over all ranks' decisions, so sharding does not change them."""
        table = [
            (e.rank, row, executed) for e in rollout.episodes for row, executed in zip(e.rows, e.executed, strict=True)
        ]
        rank, row, executed = torch.tensor(table).T
        useful = np.flatnonzero((np.abs(advantages) > self.config.min_advantage) & (executed.numpy() > 0))
        # Each decision goes through its noisy steps in an order of its own, so none is seen twice before all are seen.
        noisy = len(self.policy.noise.noisy_steps)
        order = rng.permuted(np.tile(np.arange(noisy), (len(row), 1)), axis=1)
        count = min(self._train_steps or noisy, noisy)
        for epoch in range(self.config.epochs if len(useful) else 0):
            steps = torch.from_numpy(order.take(epoch * count + np.arange(count), axis=1, mode="wrap"))
            decisions = Decisions(rank, row, executed, torch.from_numpy(advantages).float(), steps)
            for part in np.array_split(rng.permutation(useful), math.ceil(len(useful) / self.config.minibatch)):
                yield decisions[torch.from_numpy(part)]

    def _set_lr(self, decay: float) -> None:
        rest, sigmas, *matrices = (group for optimizer in self._optimizers for group in optimizer.param_groups)
        rest["lr"] = decay * self.lr * (_ADAM_SHARE if matrices else 1)
        sigmas["lr"] = decay * self.config.noise_lr
        for group in matrices:
            group["lr"] = decay * self.lr

    def _descend(self, rollout: Rollout, minibatches: list[Decisions]) -> dict[str, float]:
        """Take the optimiser steps. Whether to skip one is decided on the device, so a GPU's host never waits."""
        halted = torch.zeros((), dtype=torch.bool, device=self.gradient.device)
        totals, notes = [], []
        for minibatch in minibatches:
            self.gradient.zero_()
            totals.append(Totals(self._world.sum(self.objective(rollout, minibatch).packed)))
            norm = self._world.sum(self.gradient).norm()
            self.gradient.mul_((self.config.max_grad_norm / norm).clamp_max(1))
            halted = halted | (totals[-1].means()["update/kl"] > self.config.kl_limit)
            broken = ~norm.isfinite() | (totals[-1].wild_ratios > 0)
            self._step(skip=halted | broken)
            notes.append(torch.stack([~(halted | broken), broken, norm.nan_to_num(0, 0, 0)]))
            if not halted.is_cuda and halted:
                break
        taken, skipped, norms = torch.stack(notes).sum(0).tolist()
        mean = Totals(torch.stack([each.packed for each in totals]).nan_to_num().mean(0))
        return {name: value.item() for name, value in mean.means().items()} | {
            "update/first_kl": _kl(totals[0]),
            "update/grad_norm": norms / len(notes),
            "update/steps": taken,
            "faults/skipped_steps": skipped,
            "faults/wild_ratios": mean.wild_ratios.item() * len(totals),
        }

    def _step(self, skip: Tensor) -> None:
        for optimizer in self._optimizers:
            if not skip.is_mps:  # whose fused Adam may lack this switch
                optimizer.found_inf = skip.float()
            elif skip:
                return
            optimizer.step()

    @torch.no_grad()
    def _measure(self, rollout: Rollout, minibatch: Decisions) -> Totals:
        return Totals(self._world.sum(self.objective(rollout, minibatch).packed))

    def _adapt_lr(self, kl: float, decay: float, share_taken: float) -> None:
        """KL grows with the square of the step size, and about in proportion to the number of steps."""
        if self.config.kl_target is not None and kl > 0 and share_taken > 0:
            factor = math.sqrt(self.config.kl_target * decay**2 * share_taken / kl)
            # Near the target, go half the way: one minibatch's KL is a noisy measure.
            factor = math.sqrt(factor) if 0.5 < factor < 2 else min(max(factor, 0.02), 3)
            self.lr = min(self.lr * factor, _MAX_LR)

    @torch.no_grad()
    def _pull_back(self, rollout: Rollout, probe: Decisions, reached: Totals, before: list[Tensor]) -> Totals:
        """Shorten an update that went past the KL limit, and in the end undo it."""
        for attempt in range(_PULL_BACKS):
            kl = _kl(reached)
            if kl <= self.config.kl_limit:
                break
            keep = math.sqrt(self.config.kl_limit / 2 / kl) if attempt < _PULL_BACKS - 1 else 0
            for weight, old in zip(self._weights, before, strict=True):
                weight.copy_(old.to(weight.device).lerp(weight, keep) if keep else old)
            reached = self._measure(rollout, probe)
        return reached

    def state_dict(self) -> dict[str, Any]:
        anchor = self.objective.anchor
        return {
            "lr": self.lr,
            "optimizers": [optimizer.state_dict() for optimizer in self._optimizers],
            "noise": self.policy.noise.state_dict(),
            "estimator": self.estimator.state_dict(),
            "anchor": anchor and anchor.adapter.copy_trained(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.lr = state["lr"]
        for optimizer, saved in zip(self._optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(saved)
        self.policy.noise.load_state_dict(state["noise"])
        self.estimator.load_state_dict(state["estimator"])
        if self.objective.anchor is not None:
            self.objective.anchor.adapter.set_trained(state["anchor"])


def _kl(totals: Totals) -> float:
    """The mean KL per element, where NaN counts as infinitely far."""
    kl = totals.means()["update/kl"].item()
    return math.inf if math.isnan(kl) else kl
