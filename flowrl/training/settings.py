"""The groups of settings that the loop itself reads."""

from dataclasses import dataclass, field

from flowrl.base.errors import require, require_within
from flowrl.evaluation.scoring import ScoringConfig
from flowrl.policy.noise.base import NoiseConfig
from flowrl.rollout.store import MemoryConfig


@dataclass
class RunConfig:
    dir: str | None = None  # unset: a new folder in checkpoints/
    save_every: int = 1  # iterations
    keep: int = 2  # the newest checkpoints to keep, besides the best
    resume: bool = False
    loggers: list[str] = field(default_factory=lambda: ["tensorboard", "progress_bar"])

    def __post_init__(self) -> None:
        require_within("run", self, save_every=(1, 1_000_000), keep=(1, 1_000_000))
        require(self.dir or not self.resume, "run.resume=true needs run.dir, the folder of the run to resume.")


@dataclass
class BudgetConfig:
    iterations: int = 40
    episodes: int = 192  # per iteration, over all ranks
    max_faulty_iterations: int = 3  # in a row; one is faulty if it loses most of its episodes or optimiser steps
    stop_early: bool = True  # after three iterations in which every episode fails, or every one succeeds
    keep_tasks: list[str] = field(default_factory=list)  # of a suite: not trained, but held to the starting policy
    keep_episodes: int = 64  # of each of those, which the starting policy plays to show what to keep
    keep_weight: float = 1.0  # of their loss, beside the algorithm's own

    def __post_init__(self) -> None:
        require_within(
            "train", self, iterations=(0, 1_000_000), episodes=(1, 100_000), max_faulty_iterations=(1, 1_000_000)
        )
        require_within("train", self, keep_episodes=(1, 100_000), keep_weight=(0, 1000))


@dataclass
class LoopConfig:
    seed: int = 0
    train: BudgetConfig = field(default_factory=BudgetConfig)
    eval: ScoringConfig = field(default_factory=ScoringConfig)
    noise: NoiseConfig = field(default_factory=NoiseConfig)
    memory: MemoryConfig = field(default_factory=MemoryConfig)
    run: RunConfig = field(default_factory=RunConfig)
