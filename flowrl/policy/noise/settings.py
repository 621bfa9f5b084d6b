"""The `noise` settings."""

from dataclasses import dataclass
from typing import Annotated

from flowrl.base.settings import Episodes, within

Sigma = Annotated[float, within(1e-5, 10)]
Steps = Annotated[int | None, within(1, 1000)]


@dataclass
class NoiseConfig:
    learn: bool = True
    """Learn sigma for each step and joint, within a factor of four."""
    train_steps: Steps = None
    """How many of a decision's noisy steps are replayed in an epoch. Unset, all are."""
    final_scale: Annotated[float, within(0.01, 10)] = 1.0
    """All sigmas are scaled from 1 to this over the run."""
    calibrate: bool = False
    """Scale the noise so that the policy keeps half of its success."""
    calibration_episodes: Episodes = 96
    """For each of its three rounds."""


@dataclass
class SmoothConfig(NoiseConfig):
    first: Sigma = 0.08
    """The rms at the first noisy step, in normalised units."""
    last: Sigma = 0.06
    """It falls geometrically, to this at the last."""
    modes: Annotated[int, within(1, 10_000)] = 1
    """How many of the chunk's slowest cosine shapes get noise."""
    steps: list[int] | None = None
    """The noisy denoising steps, where negative ones count from the end. Unset, all are."""
    train_steps: Steps = 2


@dataclass
class IndependentNoiseConfig(NoiseConfig):
    modes: Annotated[int | None, within(1, 10_000)] = 1
    """How many of the chunk's slowest cosine shapes are scored. With null, each position is, as published."""
    last_step: bool = False
    """The last denoising step gets noise too. Nothing then smooths that, and the arm jitters."""
    train_steps: Steps = 2


@dataclass
class ReinFlowConfig(IndependentNoiseConfig):
    first: Sigma = 0.16
    """The std at the first noisy step, in normalised units."""
    last: Sigma = 0.16
    """It changes geometrically, to this at the last."""


@dataclass
class SDEConfig(IndependentNoiseConfig):
    level: Sigma = 0.5
    """The diffusion is g = level * sqrt(t / (1 - t)), and a step's std is g * sqrt(dt)."""
    learn: bool = False
