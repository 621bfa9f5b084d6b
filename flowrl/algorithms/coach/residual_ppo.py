"""PPO for the teacher's residual. Physics is dear and these networks are cheap, so each episode serves several updates.

Older episodes are importance-weighted, and the clip is around the present teacher, as in Generalized PPO
(https://arxiv.org/abs/2111.00072).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from flowrl.algorithms.coach.actors import Practised
from flowrl.algorithms.coach.teacher import Teacher
from flowrl.algorithms.coach.tuning import UPDATE
from flowrl.algorithms.policy_gradient.advantages import gae, td_errors
from flowrl.algorithms.policy_gradient.losses import clipped_loss
from flowrl.base.batches import Batch
from flowrl.rollout.records import Episode


@dataclass(frozen=True)
class Transitions(Batch):
    """A row for each decision, episode after episode."""

    inputs: Tensor
    time_used: Tensor
    residual: Tensor  # as sampled
    log_prob: Tensor  # of that, when it was sampled
    reward: Tensor
    share: Tensor  # of its episode's time limit that a chunk takes
    is_last: Tensor
    is_played: Tensor  # an episode that was abandoned ends with a row that only tells where it had got to

    @classmethod
    def of(cls, episodes: Sequence[Episode], chunk: int) -> Self:
        records: list[Practised] = [record for episode in episodes for record in episode.records]
        lengths = torch.tensor([len(episode.records) for episode in episodes])
        is_last = torch.zeros(len(records), dtype=torch.bool).index_fill(0, lengths.cumsum(0) - 1, True)

        def of_each_episode(values: Sequence[float]) -> Tensor:
            return torch.tensor(values).repeat_interleave(lengths)

        return cls(
            inputs=torch.from_numpy(np.array([record.inputs for record in records])),
            time_used=torch.from_numpy(np.array([record.time_used for record in records])),
            residual=torch.from_numpy(np.array([record.residual for record in records])),
            log_prob=torch.tensor([record.log_prob for record in records]),
            reward=is_last * of_each_episode([float(episode.success) for episode in episodes]),
            share=of_each_episode([min(1.0, chunk / episode.time_limit) for episode in episodes]),
            is_last=is_last,
            is_played=~(is_last & of_each_episode([episode.abandoned for episode in episodes])),
        )

    def errors(self, values: Tensor) -> Tensor:
        return td_errors(self.reward, values, UPDATE.gamma**self.share * ~self.is_last) * self.is_played

    def advantages(self, values: Tensor, lam: float) -> Tensor:
        return gae(self.errors(values), (UPDATE.gamma * lam) ** self.share * ~self.is_last)


class ResidualPPO:
    def __init__(self, teacher: Teacher) -> None:
        self._teacher = teacher
        weights = [*teacher.residual.parameters(), *teacher.critic.parameters()]
        self.optimiser = torch.optim.Adam(weights, UPDATE.lr, fused=True)

    def scale_lr(self, share: float) -> None:
        (group,) = self.optimiser.param_groups
        group["lr"] = share * UPDATE.lr

    def update(self, transitions: Transitions, rng: np.random.Generator) -> Tensor:
        """Returns each row's TD error, as the critic saw it before it learned from them."""
        teacher = self._teacher
        if not self.optimiser.state:
            self._fit_the_first_critic(transitions, rng)
        with torch.no_grad():
            values = teacher.value_logit(transitions.inputs, transitions.time_used).sigmoid()
            old_log_prob = teacher.log_prob(transitions.inputs, transitions.residual)
        advantages = transitions.advantages(values, UPDATE.gae_lambda)
        targets = (advantages + values).clamp(0, 1)
        played = advantages[transitions.is_played]
        weights = (old_log_prob - transitions.log_prob).clamp_max(0).exp() ** UPDATE.flattening
        gains = weights * (advantages - played.mean()) / played.std(correction=0).clamp_min(1e-6)
        has_succeeded = bool(transitions.reward.any())  # if not, the advantages are only the critic's errors
        for rows in _minibatches(transitions, UPDATE.steps, rng):
            loss = self._critic_loss(transitions, targets, rows)
            if has_succeeded:
                log_prob = teacher.log_prob(transitions.inputs[rows], transitions.residual[rows])
                loss = loss + clipped_loss(log_prob - old_log_prob[rows], gains[rows], UPDATE.clip)[0].mean()
            self._step(loss)
            if has_succeeded:
                self._decay_the_residual()
        return transitions.errors(values)

    def _fit_the_first_critic(self, transitions: Transitions, rng: np.random.Generator) -> None:
        """To the returns themselves, since an untrained critic is nothing to bootstrap from."""
        returns = transitions.advantages(torch.zeros(len(transitions)), lam=1)
        for rows in _minibatches(transitions, UPDATE.first_critic_steps, rng):
            self._step(self._critic_loss(transitions, returns, rows))

    def _critic_loss(self, transitions: Transitions, targets: Tensor, rows: Tensor) -> Tensor:
        logits = self._teacher.value_logit(transitions.inputs[rows], transitions.time_used[rows])
        return F.binary_cross_entropy_with_logits(logits, targets[rows])

    def _step(self, loss: Tensor) -> None:
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()

    @torch.no_grad()
    def _decay_the_residual(self) -> None:
        """Otherwise the gradient's noise piles up, and a task that needs precision stalls.

        AdamW would need a second parameter group to spare the critic, and saved runs have one.
        """
        (group,) = self.optimiser.param_groups
        for weight in self._teacher.residual.parameters():
            weight.mul_(1 - group["lr"] * UPDATE.weight_decay)


def _minibatches(transitions: Transitions, count: int, rng: np.random.Generator) -> Tensor:
    played = transitions.is_played.nonzero()[:, 0].numpy()
    return torch.from_numpy(rng.choice(played, (count, min(UPDATE.minibatch, len(played)))))
