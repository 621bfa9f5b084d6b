"""PPO: a policy gradient whose advantages are GAE on a learned critic. https://arxiv.org/abs/1707.06347"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from flowrl.algorithms.base import Setup
from flowrl.algorithms.policy_gradient.advantages import explained_variance, gae, standardise, td_errors
from flowrl.algorithms.policy_gradient.algorithm import PolicyGradient
from flowrl.algorithms.policy_gradient.critic import Critic
from flowrl.algorithms.settings import PPOConfig
from flowrl.base.batches import Batch
from flowrl.rollout.records import Episode, Explored

_CRITIC_MINIBATCH = 128


@dataclass(frozen=True)
class Transitions(Batch):
    """What the critic learns from: a row for each decision, episode after episode."""

    inputs: Tensor
    reward: Tensor
    is_last: Tensor

    @classmethod
    def of(cls, inputs: Tensor, rewards: Sequence[np.ndarray]) -> Self:
        is_last = np.concatenate([np.arange(len(each))[::-1] == 0 for each in rewards])
        return cls(inputs, torch.from_numpy(np.concatenate(rewards)).float(), torch.from_numpy(is_last))

    def advantages(self, values: Tensor, gamma: float, lam: float) -> Tensor:
        discount = gamma * ~self.is_last
        return gae(td_errors(self.reward, values, discount), lam * discount)


def ppo(config: PPOConfig, setup: Setup) -> PolicyGradient:
    return PolicyGradient.of(config, CriticEstimator(config), setup)


class CriticEstimator:
    """The critic is small and stays on the CPU. Each rank trains a copy, and the first rank's is used and saved."""

    critic: Critic

    def __init__(self, config: PPOConfig) -> None:
        self._config = config
        self._fits = 0
        self._recent: deque[Transitions] = deque(maxlen=config.keep_iterations)

    def __call__(
        self, episodes: Sequence[Episode], rewards: Sequence[np.ndarray], rng: np.random.Generator
    ) -> tuple[np.ndarray, dict[str, float]]:
        config = self._config
        latest = Transitions.of(self._inputs(episodes, rng), rewards)
        self._recent.append(latest)
        foreseen = self._values(latest)
        returns = foreseen + latest.advantages(foreseen, config.gamma, lam=1)
        metrics = {"critic/explained_variance": explained_variance(foreseen.numpy(), returns.numpy())}

        warming_up = self._fits < config.critic_warmup
        lam = config.gae_lambda if self._fits and not warming_up else 1  # a new critic is nothing to bootstrap from
        metrics["loss/value"] = self._fit(lam, config.critic_epochs * len(latest), rng)
        advantages = latest.advantages(self._values(latest), config.gamma, config.gae_lambda)
        return np.zeros(len(latest)) if warming_up else standardise(advantages.double().numpy()), metrics

    def _inputs(self, episodes: Sequence[Episode], rng: np.random.Generator) -> Tensor:
        """The first ones also decide the critic's size and scale."""
        records: list[Explored] = [record for episode in episodes for record in episode.records]
        features = np.stack([each.features for each in records])
        columns = [features, np.stack([each.state for each in records])]
        is_privileged = self._config.privileged and episodes[0].privileged[0].size > 0
        if is_privileged:
            columns.append(np.concatenate([episode.privileged for episode in episodes]))
        inputs = torch.from_numpy(np.hstack(columns))
        if not self._fits:
            self._build(inputs.shape[1], seed=int(rng.integers(2**31)))
            self.critic.standardise(inputs, features.shape[1], is_privileged)
        return inputs[:, : len(self.critic.mean)]  # a run may have begun before its env offered simulator state

    def _build(self, inputs: int, seed: int = 0) -> None:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.critic = Critic(inputs, self._config.critic_width)
        self._optimizer = torch.optim.Adam(self.critic.parameters(), fused=True)

    @torch.no_grad()
    def _values(self, transitions: Transitions) -> Tensor:
        return self.critic(transitions.inputs)

    def _fit(self, lam: float, samples: int, rng: np.random.Generator) -> float:
        """To the lambda-returns of the recent iterations."""
        recent = Batch.concat(list(self._recent))
        values = self._values(recent)
        targets = values + recent.advantages(values, self._config.gamma, lam)
        self._optimizer.param_groups[0]["lr"] = self._config.critic_lr
        losses = []
        for rows in torch.from_numpy(rng.integers(len(recent), size=samples)).split(_CRITIC_MINIBATCH):
            loss = (self.critic(recent.inputs[rows]) - targets[rows]).square().mean()
            self._optimizer.zero_grad()
            loss.backward()
            if torch.nn.utils.clip_grad_norm_(self.critic.parameters(), self._config.max_grad_norm).isfinite():
                self._optimizer.step()
            losses.append(loss.item())
        self._fits += 1
        return float(np.mean(losses))

    def state_dict(self) -> dict[str, Any]:
        if not self._fits:
            return {"fits": 0}
        return {
            "fits": self._fits,
            "critic": self.critic.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "recent": [each.tensors() for each in self._recent],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._fits = state["fits"]
        self._recent.clear()
        if self._fits:
            self._build(len(state["critic"]["mean"]))
            self.critic.load_state_dict(state["critic"])
            self._optimizer.load_state_dict(state["optimizer"])
            self._recent.extend(Transitions(**each) for each in state["recent"])
