"""Imitation of the policy's own successes, for envs that offer no simulator state.

The policy explores, and every observation is kept. It is then fitted to the chunks of its successful episodes.
This is reward-weighted regression: https://doi.org/10.1145/1273496.1273590
"""

from collections.abc import Sequence
from typing import Any

from flowrl.algorithms.base import Algorithm, Iteration, Probe, Setup
from flowrl.algorithms.calibration import calibrated_scale
from flowrl.algorithms.distillation.dataset import RecordingActor
from flowrl.algorithms.distillation.distiller import Distiller
from flowrl.algorithms.settings import ImitateConfig
from flowrl.rollout.actors import Explorer
from flowrl.rollout.player import Stop
from flowrl.rollout.records import Rollout, Start


class Imitation(Algorithm[Rollout]):
    def __init__(self, config: ImitateConfig, setup: Setup) -> None:
        self._config = config
        self._setup = setup
        self._distiller = Distiller(config, setup)
        self.optimiser = self._distiller.optimiser

    def prepare(self, stop: Stop) -> None:
        self.noise_scale = calibrated_scale(self._setup, stop)

    def collect(self, starts: Sequence[Start], iteration: Iteration, stop: Stop) -> Rollout:
        self._setup.policy.noise.scale.fill_(self.noise_scale * self._setup.noise.final_scale**iteration.share_done)
        self._distiller.dataset.experience.begin(iteration.number)
        actor = RecordingActor(
            Explorer(self._setup.policy), self._distiller.dataset, lambda observations: observations.time_used
        )
        return self._setup.player.play(actor, starts, stop, rewarded=True)

    def learn(self, rollout: Rollout, iteration: Iteration) -> dict[str, float]:
        successes = [e.success if e.verdict is None else e.verdict for e in rollout.episodes]
        decisions = self._distiller.dataset.keep(rollout.episodes, successes, iteration.number)
        if decisions is None or not decisions.reward.any():
            return {}
        age = decisions.iteration[decisions.reward > 0].max() - decisions.iteration
        priority = decisions.reward.clamp_min(self._config.failure_weight) * self._config.recency ** age.clamp_min(0)
        overstep = self._distiller.overstep
        chunks = decisions.chunk - overstep(decisions.chunk) if overstep else decisions.chunk
        labels = self._distiller.labels(decisions, chunks, decisions.executed, priority)
        return self._distiller.distil(labels, iteration)

    def probe(self, rollout: Rollout, iterations: int, episodes: int) -> Probe:
        return self._distiller.probe(rollout, iterations, episodes)

    def bytes_to_come(self, iterations: int) -> float:
        return self._distiller.dataset.bytes_to_come(iterations)

    def saved(self) -> None:
        self._distiller.dataset.remove_old_files()

    def state_dict(self) -> dict[str, Any]:
        return self._distiller.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._distiller.load_state_dict(state)
