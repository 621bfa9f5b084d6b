"""PPO: a policy gradient whose advantages are GAE on a learned critic. https://arxiv.org/abs/1707.06347"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flowrl.algorithms.base import Setup
from flowrl.algorithms.policy_gradient.advantages import explained_variance, gae, standardise
from flowrl.algorithms.policy_gradient.algorithm import PolicyGradient
from flowrl.algorithms.policy_gradient.critic import Critic
from flowrl.algorithms.settings import PPOConfig
from flowrl.rollout.records import Episode, Explored

_CRITIC_MINIBATCH = 128


def ppo(config: PPOConfig, setup: Setup) -> PolicyGradient:
    return PolicyGradient.of(config, CriticEstimator(config), setup)


class CriticEstimator:
    """The critic is small and stays on the CPU. Each rank trains a copy, and the first rank's is used and saved."""

    critic: Critic

    def __init__(self, config: PPOConfig) -> None:
        self._config = config
        self._fits = 0

    def __call__(
        self, episodes: Sequence[Episode], rewards: Sequence[np.ndarray], rng: np.random.Generator
    ) -> tuple[np.ndarray, dict[str, float]]:
        config = self._config
        records: list[Explored] = [record for episode in episodes for record in episode.records]
        columns = [np.stack([each.features for each in records]), np.stack([each.state for each in records])]
        if config.privileged:
            columns.append(np.concatenate([episode.privileged for episode in episodes]))
        inputs = torch.from_numpy(np.hstack(columns))
        if not self._fits:
            self._build(inputs.shape[1], seed=int(rng.integers(2**31)))
            self.critic.standardise(inputs, features=columns[0].shape[1])
        inputs = inputs[:, : len(self.critic.mean)]  # a run may have begun before its env offered simulator state

        with torch.no_grad():
            values = self.critic(inputs).double().numpy()
        by_episode = list(zip(rewards, np.split(values, np.cumsum([len(r) for r in rewards])[:-1]), strict=True))

        def advantages(lam: float) -> np.ndarray:
            return np.concatenate([gae(r, v, config.gamma, lam) for r, v in by_episode])

        estimates = advantages(config.gae_lambda)
        returns = advantages(1.0) + values
        warming_up = self._fits < config.critic_warmup
        # An untrained critic is nothing to bootstrap from.
        loss = self._fit(inputs, torch.from_numpy(returns if warming_up else estimates + values).float(), rng)
        metrics = {"loss/value": loss, "critic/explained_variance": explained_variance(values, returns)}
        return np.zeros_like(estimates) if warming_up else standardise(estimates), metrics

    def _build(self, inputs: int, seed: int = 0) -> None:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.critic = Critic(inputs, self._config.critic_width)
        self._optimizer = torch.optim.Adam(self.critic.parameters(), fused=True)

    def _fit(self, inputs: Tensor, targets: Tensor, rng: np.random.Generator) -> float:
        self._optimizer.param_groups[0]["lr"] = self._config.critic_lr
        losses = []
        for _ in range(self._config.critic_epochs):
            for rows in torch.from_numpy(rng.permutation(len(inputs))).split(_CRITIC_MINIBATCH):
                loss = (self.critic(inputs[rows]) - targets[rows]).square().mean()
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
        return {"fits": self._fits, "critic": self.critic.state_dict(), "optimizer": self._optimizer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._fits = state["fits"]
        if self._fits:
            self._build(len(state["critic"]["mean"]))
            self.critic.load_state_dict(state["critic"])
            self._optimizer.load_state_dict(state["optimizer"])
