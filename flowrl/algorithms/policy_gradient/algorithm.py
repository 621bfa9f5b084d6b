"""An iteration of PPO or GRPO: explore, reward, update. They differ only in their `Estimator` of advantages."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from flowrl.algorithms.base import Algorithm, Iteration, Probe, Setup
from flowrl.algorithms.calibration import calibrated_scale
from flowrl.algorithms.policy_gradient.advantages import Estimator
from flowrl.algorithms.policy_gradient.cloning import HoldLoss, SelfImitation
from flowrl.algorithms.policy_gradient.learner import Learner
from flowrl.algorithms.settings import PolicyGradientConfig
from flowrl.base import devices, memory
from flowrl.rollout.actors import RecordingExplorer
from flowrl.rollout.player import Stop
from flowrl.rollout.records import Exploration, Start
from flowrl.rollout.store import Store

# Decisions per optimiser step, over all ranks.
_HOLD_BATCH = 16  # or a quarter of a smaller minibatch
_IMITATION_BATCH = 32


class PolicyGradient(Algorithm[Exploration]):
    def __init__(self, learner: Learner, setup: Setup) -> None:
        self.learner = learner
        self.optimiser = learner.optimiser
        self.group_size = learner.config.group_size
        self._setup = setup
        self._noise = setup.policy.noise
        config = learner.config
        if setup.spec.can_hold:
            learner.add(HoldLoss(setup, config.hold_weight, min(_HOLD_BATCH, math.ceil(config.minibatch / 4))))
        self._replay = None
        if config.self_imitation:
            imitation = SelfImitation(setup, config.self_imitation, _IMITATION_BATCH, config.keep_iterations)
            self._replay = imitation.replay
            learner.add(imitation)

    @classmethod
    def of(cls, config: PolicyGradientConfig, estimator: Estimator, setup: Setup) -> "PolicyGradient":
        limits = (setup.noise.train_steps, setup.memory.micro_batch_gb)
        return cls(Learner(setup.policy, config, estimator, *limits, setup.world), setup)

    def prepare(self, stop: Stop) -> None:
        self.noise_scale = calibrated_scale(self._setup, stop)

    def collect(self, starts: Sequence[Start], iteration: Iteration, stop: Stop) -> Exploration:
        setup = self._setup
        self._noise.scale.fill_(self.noise_scale * setup.noise.final_scale**iteration.share_done)
        explorer = RecordingExplorer(setup.policy, Store(setup.adapter.device, setup.memory, setup.folder))
        return explorer.recorded(setup.player.play(explorer, starts, stop, rewarded=True))

    def learn(self, rollout: Exploration, iteration: Iteration) -> dict[str, float]:
        rewards = self._setup.reward(rollout.episodes, self.learner.config.gamma)
        with contextlib.closing(rollout.prefixes):
            metrics = self.learner.update(rollout, rewards, iteration.rng, iteration.share_done, iteration.step_scale)
        sigmas = zip(self._noise.noisy_steps, self._noise.sigma().mean(1).tolist(), strict=True)
        metrics |= {f"sigma/step_{step}": sigma for step, sigma in sigmas} | rollout.prefixes.metrics()
        return metrics | {"train/return": float(np.mean([reward.sum() for reward in rewards] or [0]))}

    def probe(self, rollout: Exploration, iterations: int, episodes: int) -> Probe:
        learner = self.learner
        config = learner.config
        device = self._setup.adapter.device
        count = sum(len(episode.records) for episode in rollout.episodes)
        growth = episodes / len(rollout.episodes)
        rng = np.random.default_rng(0)
        advantages = np.resize([1, -1], count) * (config.min_advantage + 1)
        decisions = next(learner.minibatches(rollout, advantages, rng))
        learner.label(rollout, advantages)
        per_decision = devices.seconds_when_warm(lambda: learner.objective(rollout, decisions), device) / len(decisions)
        per_decision += devices.seconds_when_warm(lambda: self.optimiser.begin(rng), device) / config.minibatch
        stored = sum(rollout.prefixes.bytes.values()) + self.bytes_to_come(iterations)

        few = decisions[:8]
        chain = rollout.chain.select(few.row, few.steps).map(lambda tensor: tensor.to(device))
        with torch.no_grad():
            now = learner.policy.log_prob(rollout.prefixes.gather(few.row.tolist()), chain)
        return Probe(
            learning_seconds=iterations * config.epochs * count * growth * per_decision,
            stored_gb=stored * growth / memory.GB,
            ratio_error=(now - chain.distribution.log_prob(chain.draw)).expm1().abs().max().item(),
        )

    def bytes_to_come(self, iterations: int) -> float:
        return self._replay.bytes_to_come(iterations) if self._replay else 0

    def saved(self) -> None:
        if self._replay:
            self._replay.remove_old_files()

    def state_dict(self) -> dict[str, Any]:
        return self.learner.state_dict() | ({"replay": self._replay.state_dict()} if self._replay else {})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.learner.load_state_dict(state)
        if self._replay and "replay" in state:  # a run may have begun without self-imitation
            self._replay.load_state_dict(state["replay"])

    def restore(self, state: dict[str, Any]) -> None:
        """The critic and the learned noise go back too."""
        self.learner.load_state_dict(state)
