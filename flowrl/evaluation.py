"""Plays a policy without exploration noise, and sums up how it did."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from flowrl import seeds
from flowrl.adapters.stock import StockPolicy
from flowrl.errors import require_within
from flowrl.rates import rate
from flowrl.rollout.collector import Collector
from flowrl.rollout.records import Episode, Start


@dataclass
class EvalConfig:
    episodes: int = 200  # for the figures before and after
    first_seed: int = 1000  # as in lerobot-eval
    videos: int = 2
    every: int = 8  # iterations between points of the held-out curve, which picks best/
    validation_episodes: int = 100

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

    def summary(self) -> dict[str, Any]:
        times = [episode.steps / self.fps for episode in self.episodes if episode.success]
        tasks = sorted({episode.task for episode in self.episodes})
        by_task = {task: rate([each.success for each in self.episodes if each.task == task]) for task in tasks}
        return rate(self.outcomes) | {
            "seconds_to_success": float(np.mean(times)) if times else None,
            "jerk": float(np.mean([jerk(each, self.fps) for each in self.episodes if not each.fault] or [0])),
            "faults": sum(bool(episode.fault) for episode in self.episodes),
            "judged_by": "env" if all(episode.verdict is None for episode in self.episodes) else "model",
            "tasks": by_task if len(tasks) > 1 else {},
        }


def evaluate(
    collector: Collector,
    env_seeds: Sequence[int],
    videos: int = 0,
    stop: Callable[[], bool] = bool,
    stock: StockPolicy | None = None,
) -> Evaluation:
    """A seed fixes the start and the flow's initial noise, so evaluations on the same seeds are paired."""
    rollout = collector.collect(
        [Start(seed, film=n < videos) for n, seed in enumerate(env_seeds)], stop=stop, stock=stock
    )
    episodes = sorted(rollout.episodes + rollout.faulty, key=lambda episode: episode.start.seed)
    return Evaluation(episodes, collector.pool.spec.fps)
