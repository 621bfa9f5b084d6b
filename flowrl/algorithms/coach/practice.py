"""Practice: PPO on the teacher's residual, from success alone, without rendering."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from flowrl.adapters.base import Adapter
from flowrl.algorithms.calibration import tolerated_scale
from flowrl.algorithms.coach.actors import Practised, TeacherActor
from flowrl.algorithms.coach.schedule import Schedule
from flowrl.algorithms.coach.teacher import Teacher
from flowrl.algorithms.policy_gradient.advantages import gae, standardise
from flowrl.algorithms.policy_gradient.losses import clipped_loss
from flowrl.base import seeds
from flowrl.rewards.returns import at_the_end
from flowrl.rollout.player import Player, Stop, never
from flowrl.rollout.records import Episode, Rollout, Start

_STREAM = 7  # of training starts, apart from the policy's
_NOMINAL_SIGMA = 0.06  # in normalised units
_SIGMA_SCALES = (1 / 4, 6)
_LR = 1e-3
_CLIP = 0.2
_EPOCHS = 6
_MINIBATCHES = 3
_FIRST_CRITIC_EPOCHS = 10
# GAE's gamma and lambda, over a whole episode, so that they mean the same for any length of chunk.
_GAMMA = 0.7
_LAMBDA = 0.008


class Practice:
    def __init__(
        self, teacher: Teacher, adapter: Adapter, player: Player, schedule: Schedule, episodes: int, seed: int
    ) -> None:
        self.teacher = teacher
        self._adapter = adapter
        self._player = player
        self._schedule = schedule
        self._episodes = episodes
        self._seed = seed
        self._optimiser = torch.optim.Adam(
            [*teacher.correction.parameters(), *teacher.critic.parameters()], _LR, fused=True
        )
        self.successes: list[float] = []  # of each round, with the noise

    def test(self, rng: np.random.Generator) -> float:
        """The teacher's success without noise, on new starts."""
        return self._play(self._new_starts(rng), explores=False).success

    def size_noise(self, rng: np.random.Generator, sigma: float | None, stop: Stop = never) -> None:
        starts = self._new_starts(rng)

        def success_at(scale: float) -> float:
            self.teacher.sigma.fill_(scale * _NOMINAL_SIGMA)
            return self._play(starts, explores=True, stop=stop).success

        if sigma is None:
            clean = self._play(starts, explores=False, stop=stop).success
            sigma = _NOMINAL_SIGMA * tolerated_scale(clean, success_at, *_SIGMA_SCALES)
        self.teacher.sigma.fill_(sigma)

    def round(self, rng: np.random.Generator, at_most: int | None = None, stop: Stop = never) -> None:
        rollout = self._play(self._new_starts(rng)[:at_most], explores=True, stop=stop)
        if rollout.episodes:
            self._update(rollout.episodes, rng)
        self.successes.append(rollout.success)

    def _new_starts(self, rng: np.random.Generator) -> list[Start]:
        return list(map(Start, seeds.training_starts(self._seed, int(rng.integers(2**31)), self._episodes, _STREAM)))

    def _play(self, starts: Sequence[Start], explores: bool, stop: Stop = never) -> Rollout:
        actor = TeacherActor(self.teacher, self._adapter, explores)
        return self._player.play(actor, starts, stop, steps=self._schedule.limits)

    def _update(self, episodes: Sequence[Episode], rng: np.random.Generator) -> None:
        teacher = self.teacher
        records: list[Practised] = [record for episode in episodes for record in episode.records]
        inputs = torch.from_numpy(np.stack([record.inputs for record in records]))
        time_used = torch.from_numpy(np.stack([record.time_used for record in records]))
        residuals = torch.from_numpy(np.stack([record.residual for record in records]))

        def log_prob(rows: Tensor | slice) -> Tensor:
            return -(residuals[rows] - teacher.best_residual(inputs[rows])).square().sum(1) / 2

        old_log_prob = log_prob(slice(None)).detach()
        critic_epochs = 1 if self.successes else _FIRST_CRITIC_EPOCHS
        for epoch in range(critic_epochs + _EPOCHS):
            values = teacher.value_logit(inputs, time_used).detach().sigmoid().numpy()
            untrained = not self.successes and epoch < critic_epochs  # such a critic is nothing to bootstrap from
            advantages = self._advantages(episodes, values, 1.0 if untrained else _LAMBDA)
            targets = torch.from_numpy(advantages + values).float().clamp(0, 1)
            standardised = torch.from_numpy(standardise(advantages)).float()
            for rows in torch.from_numpy(rng.permutation(len(inputs))).chunk(_MINIBATCHES):
                loss = F.binary_cross_entropy_with_logits(
                    teacher.value_logit(inputs[rows], time_used[rows]), targets[rows]
                )
                if epoch >= critic_epochs and any(episode.success for episode in episodes):
                    loss = loss + clipped_loss(log_prob(rows) - old_log_prob[rows], standardised[rows], _CLIP)[0].mean()
                self._optimiser.zero_grad()
                loss.backward()
                self._optimiser.step()

    def _advantages(self, episodes: Sequence[Episode], values: np.ndarray, lam: float) -> np.ndarray:
        ends = np.cumsum([len(episode.executed) for episode in episodes])
        advantages = []
        for episode, own_values in zip(episodes, np.split(values, ends[:-1]), strict=True):
            per_decision = 1 / max(1, episode.time_limit / self._adapter.executed)
            rewards = at_the_end(episode, episode.success)
            advantages.append(gae(rewards, own_values, _GAMMA**per_decision, lam**per_decision))
        return np.concatenate(advantages)

    def state_dict(self) -> dict[str, Any]:
        return {
            "coach": self.teacher.state_dict(),
            "optimiser": self._optimiser.state_dict(),
            "successes": self.successes,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.teacher.load_state_dict(state["coach"])
        self._optimiser.load_state_dict(state["optimiser"])
        self.successes = list(state["successes"])
