"""Plays a policy without exploration noise, and sums up how it did."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from flowrl.base import seeds
from flowrl.base.errors import require_within
from flowrl.base.rates import Rate, rate
from flowrl.rollout.actors import Actor
from flowrl.rollout.player import Player, Stop, never
from flowrl.rollout.records import Episode, Start

log = logging.getLogger(__name__)


@dataclass
class ScoringConfig:
    episodes: int = 200  # for the results before and after
    first_seed: int = 1000  # as in lerobot-eval
    videos: int = 2
    every: int = 8  # iterations between points of the held-out curve, which picks best/
    validation_episodes: int = 100
    zero_noise: bool = True  # also score the starting policy with its flow started from zeros, which needs no RL
    as_trained: bool = True  # where stock lerobot computes in bf16, also score the result in flowrl's fp32

    def __post_init__(self) -> None:
        require_within(
            "eval",
            self,
            episodes=(1, 100_000),
            first_seed=(0, seeds.TEST.stop - self.episodes),
            videos=(0, 16),
            every=(1, 1_000_000),
            validation_episodes=(0, 100_000),
        )

    @property
    def test_seeds(self) -> range:
        return seeds.TEST[self.first_seed :][: self.episodes]


@dataclass(frozen=True)
class Score(Rate):
    seconds_to_success: float | None
    jerk: float
    faults: int
    judged_by: str  # env or model
    tasks: dict[str, Rate]  # if there are several

    def __str__(self) -> str:
        judge = ", by the reward model's verdict" if self.judged_by == "model" else ""
        return super().__str__() + judge + (f", with {self.faults} lost to faults" if self.faults else "")


def jerk(episode: Episode, fps: float) -> float:
    """The rms third derivative of the commanded actions, in the env's action units per second cubed."""
    if episode.steps < 4:
        return 0.0
    return float(np.sqrt(np.mean(np.diff(np.concatenate(episode.actions), n=3, axis=0) ** 2))) * fps**3


@dataclass(frozen=True)
class Evaluation:
    episodes: list[Episode]  # by seed. One that a fault cut short counts as a failure.
    fps: float

    @property
    def outcomes(self) -> np.ndarray:
        return np.array([episode.success for episode in self.episodes])

    @property
    def films(self) -> list[Episode]:
        return [episode for episode in self.episodes if episode.film]

    def summary(self) -> Score:
        episodes = self.episodes
        overall = rate(self.outcomes)
        times = [episode.steps / self.fps for episode in episodes if episode.success]
        tasks = sorted({episode.task for episode in episodes})
        by_task = {task: rate([episode.success for episode in episodes if episode.task == task]) for task in tasks}
        return Score(
            **vars(overall),
            seconds_to_success=float(np.mean(times)) if times else None,
            jerk=float(np.mean([jerk(episode, self.fps) for episode in episodes if not episode.fault] or [0])),
            faults=sum(bool(episode.fault) for episode in episodes),
            judged_by="env" if all(episode.verdict is None for episode in episodes) else "model",
            tasks=by_task if len(tasks) > 1 else {},
        )


def evaluate(player: Player, actor: Actor, env_seeds: Sequence[int], videos: int = 0, stop: Stop = never) -> Evaluation:
    """A seed fixes the start and the flow's initial noise, so evaluations on the same seeds are paired."""
    rollout = player.play(actor, [Start(seed, film=n < videos) for n, seed in enumerate(env_seeds)], stop)
    episodes = sorted(rollout.episodes + rollout.faulty, key=lambda episode: episode.start.seed)
    for cause, count in Counter(episode.fault for episode in rollout.faulty).items():
        log.warning("%d of %d episodes count as failures: %s", count, len(episodes), cause)
    return Evaluation(episodes, player.spec.fps)
