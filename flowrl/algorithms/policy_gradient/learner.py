"""One policy update: epochs of clipped steps, inside a KL trust region that also sets the step size."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from flowrl.algorithms.optimisers.muon import Muon
from flowrl.algorithms.optimisers.optimiser import Optimiser
from flowrl.algorithms.optimisers.rates import rise_and_fall, scaled_lr
from flowrl.algorithms.policy_gradient import trust_region
from flowrl.algorithms.policy_gradient.advantages import Estimator
from flowrl.algorithms.policy_gradient.cloning import Cloning
from flowrl.algorithms.policy_gradient.minibatches import Decisions, sample_minibatches
from flowrl.algorithms.policy_gradient.objective import Objective, Totals
from flowrl.algorithms.policy_gradient.trust_region import SCHEDULES
from flowrl.algorithms.settings import PolicyGradientConfig
from flowrl.base.distributed import World
from flowrl.policy.flow import FlowRL
from flowrl.rollout.records import Exploration

_ADAM_SHARE = 0.2  # of Muon's rate: the biases and action projections move every output at once
_WARM_UP_SHARE = 0.07  # of an update's steps
_NOMINAL_STEPS = 5  # of denoising, for which the KL's target and limit are given


class Learner:
    """
    Args:
        train_steps: How many of a decision's noisy steps are replayed in an epoch; by default all.
        micro_batch_gb: The memory that one forward and backward pass may use.
    """

    def __init__(
        self,
        policy: FlowRL,
        config: PolicyGradientConfig,
        estimator: Estimator,
        train_steps: int | None = None,
        micro_batch_gb: float = 2.0,
        world: World | None = None,
    ) -> None:
        self.policy = policy
        self.config = config
        self.estimator = estimator
        self.lr = scaled_lr(config.lr, policy.adapter)
        self._cloning: list[Cloning] = []
        # With more denoising steps, the same change of the velocity moves each one's mean less.
        self._kl_scale = min(1, _NOMINAL_STEPS / policy.adapter.steps) ** 2
        self._train_steps = train_steps
        self._world = world or World()
        sigmas = [weight for weight in policy.noise.parameters() if weight.requires_grad]
        muon = Muon if config.optimizer == "muon" else None
        self.optimiser = Optimiser(policy.adapter, self._world, muon, _ADAM_SHARE, extra=sigmas)
        self.objective = Objective(policy, config, micro_batch_gb, self._world)
        self.gradient = self.optimiser.gradient

    def add(self, loss: Cloning) -> None:
        self._cloning.append(loss)
        self.optimiser.terms.append(loss)

    def update(
        self,
        rollout: Exploration,
        rewards: Sequence[np.ndarray],
        rng: np.random.Generator,
        progress: float = 0.0,
        step_scale: float = 1.0,
    ) -> dict[str, float]:
        """`progress` runs from 0 to 1. `step_scale` shrinks the step, and the trust region with it."""
        if not rollout.episodes:
            return {}
        config = self.config
        # On other processors or thread counts the ranks' critics drift apart, and would choose other minibatches.
        estimates = self.estimator(rollout.episodes, rewards, rng)
        advantages, metrics = self._world.on_main(lambda: estimates)
        minibatches = list(self.minibatches(rollout, advantages, rng))
        if not minibatches:
            return metrics

        self.label(rollout, advantages)
        decay = SCHEDULES[config.schedule](progress) * step_scale
        limit = self._kl_scale * config.kl_limit * step_scale**2
        before = self.optimiser.snapshot()
        metrics |= {"update/lr": self.lr * decay} | self._descend(rollout, minibatches, decay, limit, rng)

        reached = self._measure(rollout, minibatches[0])
        if config.kl_target is not None:
            share_taken = metrics["update/steps"] / len(minibatches)  # KL grows about in proportion to it
            target = self._kl_scale * config.kl_target * decay**2 * share_taken
            self.lr = trust_region.corrected_lr(self.lr, reached.kl.item(), target)
        for attempt in range(trust_region.PULL_BACKS):
            if reached.kl <= limit:
                break
            self.optimiser.shorten(before, trust_region.share_to_keep(reached.kl.item(), limit, attempt))
            reached = self._measure(rollout, minibatches[0])

        kl_by_step = (reached.kl_by_step / reached.elements_by_step).tolist()
        by_step = zip(self.policy.noise.noisy_steps, kl_by_step, strict=True)
        return (
            metrics | {"update/kl": reached.kl.item()} | {f"kl/step_{k}": kl for k, kl in by_step if math.isfinite(kl)}
        )

    def label(self, rollout: Exploration, advantages: np.ndarray) -> None:
        for loss in self._cloning:
            loss.learn_from(rollout, advantages)

    def minibatches(
        self, rollout: Exploration, advantages: np.ndarray, rng: np.random.Generator
    ) -> Iterator[Decisions]:
        steps = self.policy.noise.replayed_steps
        in_an_epoch = min(self._train_steps or len(steps), len(steps))
        return sample_minibatches(rollout.episodes, advantages, self.config, steps, in_an_epoch, rng)

    def _descend(
        self,
        rollout: Exploration,
        minibatches: list[Decisions],
        decay: float,
        limit: float,
        rng: np.random.Generator,
    ) -> dict[str, float]:
        averaged = defaultdict(list)
        added = defaultdict(list)
        for step, minibatch in enumerate(minibatches):
            share = decay * rise_and_fall(step, len(minibatches), _WARM_UP_SHARE * len(minibatches))
            self.optimiser.set_lr(share * self.lr, share * self.config.noise_lr)
            other_losses = self.optimiser.begin(rng)
            totals = self.objective(rollout, minibatch)
            norm = self.optimiser.clip(self.config.max_grad_norm)
            broken = ~norm.isfinite() | (totals.wild_ratios > 0)
            halted = (totals.kl > limit) & totals.kl.isfinite()
            self.optimiser.step(skip=halted | broken)

            for name, value in (other_losses | _figures(totals) | {"update/grad_norm": norm}).items():
                averaged[name].append(value.nan_to_num(0, 0, 0))
            added["update/steps"].append(~(halted | broken))
            added["faults/skipped_steps"].append(broken)
            added["faults/wild_ratios"].append(totals.wild_ratios)
            if halted:  # a GPU's host waits here, which costs far less than the minibatches that are left
                break
        metrics = {name: torch.stack(values).mean().item() for name, values in averaged.items()}
        metrics |= {name: torch.stack(values).sum().item() for name, values in added.items()}
        return metrics | {"update/first_kl": averaged["update/kl"][0].item()}

    @torch.no_grad()
    def _measure(self, rollout: Exploration, minibatch: Decisions) -> Totals:
        return self.objective(rollout, minibatch)

    def state_dict(self) -> dict[str, Any]:
        anchor = self.objective.anchor
        return self.optimiser.state_dict() | {
            "lr": self.lr,
            "noise": self.policy.noise.state_dict(),
            "estimator": self.estimator.state_dict(),
            "anchor": anchor and anchor.adapter.copy_trained(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.lr = state["lr"]
        self.optimiser.load_state_dict(state)
        self.policy.noise.load_state_dict(state["noise"])
        self.estimator.load_state_dict(state["estimator"])
        if self.objective.anchor is not None:
            self.objective.anchor.adapter.set_trained(state["anchor"])


def _figures(totals: Totals) -> dict[str, torch.Tensor]:
    return {
        "loss/policy": totals.policy_loss,
        "loss/anchor": totals.anchor_loss,
        "update/clip_fraction": totals.clipped_ratios / totals.ratios,
        "update/kl": totals.kl,
    }
