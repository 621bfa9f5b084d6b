"""The groups of settings that the loop itself reads."""

from dataclasses import dataclass, field
from typing import Annotated

from flowrl.base.errors import require
from flowrl.base.settings import Count, Episodes, Seed, Weight, within
from flowrl.evaluation.settings import DeploymentConfig, ScoringConfig
from flowrl.rollout.settings import MemoryConfig


@dataclass
class RunConfig:
    dir: str | None = None
    """The run's folder. Unset, it is a new one in checkpoints/."""
    save_every: Count = 1
    """Iterations between checkpoints."""
    keep: Count = 2
    """How many of the newest checkpoints to keep, besides the best."""
    resume: bool = False
    """Go on with the run in run.dir, with its own settings except those that you name."""
    loggers: list[str] = field(default_factory=lambda: ["tensorboard", "progress_bar"])
    """Any of tensorboard, progress_bar, trackio and wandb."""

    def __post_init__(self) -> None:
        require(self.dir or not self.resume, "run.resume=true needs run.dir, the folder of the run to resume.")


@dataclass
class BudgetConfig:
    iterations: Annotated[int, within(0, 1_000_000)] = 40
    """Each algorithm and noise scheme brings its own default. At 0, the policy is only evaluated and saved."""
    episodes: Episodes = 192
    """In each iteration's rollout, over all ranks. Its default also depends on those."""
    max_faulty_iterations: Count = 3
    """The run stops after so many in a row that lose most of their episodes or optimiser steps."""
    stop_early: bool = True
    """Stop after three iterations in which every episode fails, or every one succeeds."""
    keep_tasks: list[str] = field(default_factory=list)
    """Tasks of a suite that are not trained, but held to the starting policy."""
    keep_episodes: Episodes = 64
    """Of each of those, which the starting policy plays to show what to keep."""
    keep_weight: Weight = 1.0
    """Of their loss, beside the algorithm's own."""


@dataclass
class LoopConfig:
    seed: Seed = 0
    """Every random number of the run follows from it."""
    train: BudgetConfig = field(default_factory=BudgetConfig)
    eval: ScoringConfig = field(default_factory=ScoringConfig)
    deploy: DeploymentConfig = field(default_factory=DeploymentConfig)
    memory: MemoryConfig = field(default_factory=MemoryConfig)
    run: RunConfig = field(default_factory=RunConfig)
