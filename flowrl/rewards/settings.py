"""The `reward` settings."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from omegaconf import MISSING

from flowrl.base.settings import Mark, Share, Weight, within

BatchSize = Annotated[int, within(1, 100_000), Mark.FREE]
ModelPath = Annotated[str, Mark.PATH]
Frames = Annotated[int, within(1, 256)]


@dataclass
class RewardConfig:
    """The base of every reward's settings."""


@dataclass
class EnvReward(RewardConfig):
    dense: bool = False
    """The env's own rewards, in place of 1 on success."""
    shaping: Weight = 0.0
    """The weight of the env's `potential()`."""


@dataclass
class LearnedReward(RewardConfig):
    threshold: Share = 0.5
    """An episode is a success, and over, after the first decision whose frame scores this."""
    progress_weight: Weight = 1.0
    """Of the change in progress, where the model gives one."""
    end_on_success: bool = False
    """Let the env's own success end an episode, for an env that cannot go on after it."""
    batch_size: BatchSize = 8
    """Frames that a built-in model scores at once."""
    device: Annotated[str, Mark.FREE] = "auto"
    """As policy.device."""
    deterministic: bool = False
    """Slower, but the same bits on every run on one machine."""


@dataclass
class SavedReward(LearnedReward):
    path: ModelPath = MISSING
    """The model's folder or hub id."""


@dataclass
class ClassifierReward(SavedReward):
    batch_size: BatchSize = 64
    cameras: dict[str, str] = field(default_factory=dict)
    """The env's camera for each of the classifier's, where the names differ."""
    trust_remote_code: Annotated[bool, Mark.FREE] = False
    """Run code from the encoder's repository, as lerobot/resnet10 needs."""


@dataclass
class VideoReward(SavedReward):
    camera: str | None = None
    """The one that the model sees. Unset, it is the first."""
    frames: Frames = 4
    """How many it sees for each score, spread over the episode so far."""


@dataclass
class RobometerReward(VideoReward):
    path: ModelPath = "lerobot/Robometer-4B"


@dataclass
class TOPReward(VideoReward):
    path: ModelPath = "Qwen/Qwen3-VL-8B-Instruct"
    frames: Frames = 8
    floor: Annotated[float, within(-1000, -0.001)] = -20.0
    """The log-probability that counts as no progress."""


@dataclass
class CustomReward(LearnedReward):
    target: str = MISSING
    """Your own module.Class, with `score(frames, instruction)`."""
    options: dict[str, Any] = field(default_factory=dict)
    """Its constructor's arguments."""
