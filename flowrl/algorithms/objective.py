"""The loss of one minibatch and its gradient, accumulated over micro-batches that fit a memory budget."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.distributions import kl_divergence

from flowrl.algorithms.config import AlgoConfig
from flowrl.algorithms.losses import clipped_loss, pool_log_ratio
from flowrl.hardware import GB, to_device
from flowrl.policy import FlowRL
from flowrl.rollout.records import Rollout


@dataclass(frozen=True)
class Decisions:
    """A table of the decisions to learn from. It is the same on every rank."""

    rank: Tensor  # which rank holds the prefix and the chain
    row: Tensor  # and where
    executed: Tensor
    advantage: Tensor
    steps: Tensor  # (decisions, S): which noisy steps to replay

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, which: Tensor | slice) -> "Decisions":
        return Decisions(*(column[which] for column in vars(self).values()))


@dataclass(frozen=True)
class Totals:
    """Sums over a minibatch, packed into one tensor so that adding them over ranks is one message."""

    packed: Tensor

    def means(self) -> dict[str, Tensor]:
        loss, anchor, clipped, _, ratios = self.packed[:5]
        kl, elements = self.packed[5:].chunk(2)
        return {
            "loss/policy": loss,
            "loss/anchor": anchor,
            "update/clip_fraction": clipped / ratios,
            "update/kl": kl.sum() / elements.sum(),
        }

    @property
    def wild_ratios(self) -> Tensor:
        return self.packed[3]

    @property
    def kl_by_step(self) -> Tensor:
        kl, elements = self.packed[5:].chunk(2)
        return kl / elements


class Objective:
    def __init__(self, policy: FlowRL, config: AlgoConfig, micro_batch_gb: float, rank: int) -> None:
        self._policy, self._config, self._budget, self._rank = policy, config, micro_batch_gb * GB, rank
        anchored = config.anchor or (config.shape_anchor and policy.noise.modes < policy.noise.positions)
        self.anchor = FlowRL(policy.adapter.twin(), policy.noise) if anchored else None
        self.bytes_per_decision = 0

    def __call__(self, rollout: Rollout, minibatch: Decisions) -> Totals:
        """This rank's share of the minibatch. If autograd is on, its share of the gradient is added to the weights'."""
        noise, device = self._policy.noise, self._policy.adapter.device
        elements = int(self._mask(minibatch).sum())
        ratios = {"element": elements, "step": minibatch.steps.numel(), "chunk": len(minibatch)}[self._config.ratio]
        mine = minibatch[minibatch.rank == self._rank]
        packed = torch.zeros(5 + 2 * len(noise.noisy_steps), device=device)
        if len(mine):
            size = max(1, int(self._budget / self.measure(rollout, mine)))
            for first in range(0, len(mine), size):
                loss, sums = self._loss(rollout, mine[first : first + size], ratios, elements)
                if loss.requires_grad:
                    loss.backward()
                packed += sums
        return Totals(packed)

    def measure(self, rollout: Rollout, decisions: Decisions) -> int:
        """The bytes that one decision keeps for the backward pass, with half as much again for temporaries."""
        if not self.bytes_per_decision:
            weights = {weight.untyped_storage().data_ptr() for weight in self._policy.adapter.policy.parameters()}
            kept: dict[int, torch.UntypedStorage] = {}

            def note(tensor: Tensor) -> None:
                kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

            with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda nothing: nothing):
                self._loss(rollout, decisions[torch.tensor([0, 0])], 1, 1)  # two rows are a copy; one is a view
            self.bytes_per_decision = int(
                1.5 * sum(each.nbytes() for at, each in kept.items() if at not in weights) / 2
            )
        return self.bytes_per_decision

    def _mask(self, decisions: Decisions) -> Tensor:
        """(B, S, M, A): the elements that reached the env."""
        noise = self._policy.noise
        return noise.counted_modes(decisions.executed)[:, None, :, None].expand(
            -1, decisions.steps.shape[1], -1, noise.joints
        )

    def _loss(self, rollout: Rollout, decisions: Decisions, ratios: int, elements: int) -> tuple[Tensor, Tensor]:
        """`ratios` and `elements` count the whole minibatch, so the parts add up to its mean however it is cut."""
        assert rollout.prefixes is not None
        assert rollout.chain is not None
        config, noise, device = self._config, self._policy.noise, self._policy.adapter.device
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
            explored = noise.to_modes(moved)
            # The reward never scores the other modes, so without this they wander with the weights.
            unexplored = moved - noise.from_modes(explored)
            drift = config.anchor * (explored * mask).square().sum() + config.shape_anchor * unexplored.square().sum()
            drift = drift / (2 * elements)

        with torch.no_grad():
            kl = torch.where(mask, kl_divergence(chain.distribution, now), 0)
            by_step = torch.zeros(2, len(noise.noisy_steps), device=device)
            by_step.index_add_(1, chain.index.flatten(), torch.stack([kl.sum((2, 3)), mask.sum((2, 3))]).flatten(1))
            sums = torch.stack([loss, drift, (clipped & counted).sum(), wild.sum(), counted.sum()])
        return loss + drift, torch.cat([sums, by_step.flatten()])
