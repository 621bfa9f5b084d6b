"""The loss of one minibatch and its gradient, accumulated over micro-batches that fit a memory budget."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.distributions import kl_divergence

from flowrl.algorithms.optimisers.micro_batches import bytes_per_row
from flowrl.algorithms.policy_gradient.losses import anchor_loss, clipped_loss, pool_log_ratio
from flowrl.algorithms.policy_gradient.minibatches import Decisions
from flowrl.algorithms.settings import PolicyGradientConfig
from flowrl.base.devices import to_device
from flowrl.base.distributed import World
from flowrl.base.memory import GB
from flowrl.policy.flow import FlowRL
from flowrl.rollout.records import Exploration

_SCALARS = 5  # Totals' fields before `kl_by_step`


@dataclass(frozen=True)
class Totals:
    """Sums over a minibatch. They travel as one vector, so that adding them over ranks is one message."""

    policy_loss: Tensor
    anchor_loss: Tensor
    clipped_ratios: Tensor
    wild_ratios: Tensor
    ratios: Tensor
    kl_by_step: Tensor  # (noisy steps,)
    elements_by_step: Tensor

    @classmethod
    def from_vector(cls, vector: Tensor) -> "Totals":
        return cls(*vector[:_SCALARS], *vector[_SCALARS:].chunk(2))

    def vector(self) -> Tensor:
        return torch.hstack(list(vars(self).values()))

    @property
    def kl(self) -> Tensor:
        """The mean per element, where NaN counts as infinitely far."""
        return (self.kl_by_step.sum() / self.elements_by_step.sum()).nan_to_num(math.inf, math.inf)


class Objective:
    def __init__(self, policy: FlowRL, config: PolicyGradientConfig, micro_batch_gb: float, world: World) -> None:
        self._policy = policy
        self._config = config
        self._budget = micro_batch_gb * GB
        self._world = world
        anchored = config.anchor or (config.shape_anchor and policy.noise.modes < policy.noise.positions)
        self.anchor = FlowRL(policy.adapter.twin(), policy.noise) if anchored else None
        self.bytes_per_decision = 0

    def __call__(self, rollout: Exploration, minibatch: Decisions) -> Totals:
        """The totals over all ranks. If autograd is on, this rank's share of the gradient is added to the weights'."""
        elements = int(self._mask(minibatch).sum())
        ratios = {"element": elements, "step": minibatch.steps.numel(), "chunk": len(minibatch)}[self._config.ratio]
        mine = minibatch[minibatch.rank == self._world.rank]
        vector = torch.zeros(_SCALARS + 2 * len(self._policy.noise.noisy_steps), device=self._policy.adapter.device)
        size = max(1, int(self._budget / self._bytes_of_each(rollout, mine))) if len(mine) else 1
        for first in range(0, len(mine), size):
            loss, totals = self._loss(rollout, mine[first : first + size], ratios, elements)
            if loss.requires_grad:
                loss.backward()
            vector += totals.vector().detach()
        return Totals.from_vector(self._world.sum(vector))

    def _bytes_of_each(self, rollout: Exploration, decisions: Decisions) -> int:
        self.bytes_per_decision = self.bytes_per_decision or bytes_per_row(
            self._policy.adapter.policy, lambda rows: self._loss(rollout, decisions[rows], 1, 1)
        )
        return self.bytes_per_decision

    def _mask(self, decisions: Decisions) -> Tensor:
        """(B, S, M, A): the elements that reached the env."""
        modes = self._policy.noise.counted_modes(decisions.executed)
        return modes[:, None, :, None].expand(-1, decisions.steps.shape[1], -1, self._policy.noise.joints)

    def _loss(self, rollout: Exploration, decisions: Decisions, ratios: int, elements: int) -> tuple[Tensor, Totals]:
        """`ratios` and `elements` count the whole minibatch, so the parts add up to its mean however it is cut."""
        config = self._config
        noise = self._policy.noise
        device = self._policy.adapter.device
        prefix = rollout.prefixes.gather(decisions.row.tolist())
        chain = rollout.chain.select(decisions.row, decisions.steps).map(lambda tensor: to_device(tensor, device))
        mask = to_device(self._mask(decisions).contiguous(), device)
        advantage = to_device(decisions.advantage, device)[:, None, None, None]

        mean, now = self._policy.transition(prefix, chain)
        log_ratio = now.log_prob(chain.draw) - chain.distribution.log_prob(chain.draw)
        log_ratio, counted = pool_log_ratio(log_ratio, mask, config.ratio)
        losses, clipped, wild = clipped_loss(log_ratio, advantage, config.clip)
        loss = (losses * counted).sum() / ratios

        drift = torch.zeros((), device=device)
        if self.anchor is not None and torch.is_grad_enabled():  # measuring the KL does not need it
            with torch.no_grad():
                original, _ = self.anchor.transition(prefix, chain)
            moved = (mean - original) / chain.std
            drift = anchor_loss(moved, mask, noise, config.anchor, config.shape_anchor) / (2 * elements)

        with torch.no_grad():
            kl = torch.where(mask, kl_divergence(chain.distribution, now), 0)
            by_step = torch.zeros(2, len(noise.noisy_steps), device=device)
            by_step.index_add_(1, chain.index.flatten(), torch.stack([kl.sum((2, 3)), mask.sum((2, 3))]).flatten(1))
        return loss + drift, Totals(loss, drift, (clipped & counted).sum(), wild.sum(), counted.sum(), *by_step)
