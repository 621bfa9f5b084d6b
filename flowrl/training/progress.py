"""The loop's whole state. Every random number comes from the seed and the iteration, so it holds no generator."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from flowrl.base.errors import require
from flowrl.evaluation.scoring import Score
from flowrl.evaluation.settings import DeploymentConfig
from flowrl.reports.summary import History
from flowrl.rollout.records import Rollout

log = logging.getLogger(__name__)
_IN_HISTORY = (
    *("train/success", "train/return", "coach/success", "held_out/success", "time/iteration", "reward/"),
    *("train_tasks/", "coach_tasks/", "held_out_tasks/"),
)


@dataclass
class Progress:
    iteration: int = 0
    episodes: int = 0  # that were rendered, apart from evaluations
    evaluation_episodes: int = 0
    physics_episodes: int = 0
    physics_seconds: float = 0.0
    backbone_passes: int = 0
    seconds: float = 0.0
    peak_memory_gb: float = 0.0
    noise_scale: float = 1.0
    best_iteration: int = 0
    best_success: float = 0.0
    best_outcomes: list[bool] = field(default_factory=list)  # on the held-out initial states
    fallbacks: list[int] = field(default_factory=list)
    faulty_streak: int = 0
    faults: dict[str, int] = field(default_factory=dict)
    baseline: Score | None = None
    baseline_outcomes: list[bool] = field(default_factory=list)  # on the test initial states
    first_test_seed: int | None = None
    zero_noise: Score | None = None
    zero_noise_outcomes: list[bool] = field(default_factory=list)
    env_fingerprint: str | None = None  # of the env in which the baseline was measured
    deploy: DeploymentConfig = field(default_factory=DeploymentConfig)  # and how
    history: History = field(default_factory=list)
    unlogged: dict[str, float] | None = None  # the last iteration's metrics, if the run was stopped in its validation

    def remember(self, metrics: Mapping[str, float]) -> None:
        kept = {name: value for name, value in metrics.items() if name.startswith(_IN_HISTORY)}
        self.history.append({"iteration": self.iteration, "episodes": self.episodes, "seconds": self.seconds} | kept)

    def forget_the_best(self) -> None:
        self.best_iteration = self.iteration
        self.best_success = 0.0
        self.best_outcomes = []

    def count_faults(self, rollout: Rollout, metrics: Mapping[str, float], limit: int) -> None:
        """Stop the run after `limit` iterations in a row that lost most of their episodes or optimiser steps."""
        skipped = round(metrics.get("faults/skipped_steps", 0))
        faults = Counter(str(episode.fault) for episode in rollout.faulty)
        faults += {"A step was skipped for a NaN gradient or a wild probability ratio.": skipped}
        self.faults = dict(Counter(self.faults) + faults)
        faulty = len(rollout.faulty) > len(rollout.episodes) or skipped > metrics.get("update/steps", 0)
        self.faulty_streak = self.faulty_streak + 1 if faulty else 0
        listed = " ".join(f"{cause} ({count} times)" for cause, count in faults.items())
        if faults:
            log.warning("Iteration %d: %s", self.iteration, listed)
        require(
            self.faulty_streak < limit,
            f"Stopping, because {self.faulty_streak} iterations in a row were mostly faulty. {listed}\nNone of it "
            "reached the weights. Fix the env, or for skipped steps lower the learning rate or raise the noise.",
        )
