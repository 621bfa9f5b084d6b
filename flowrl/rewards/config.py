"""The `reward` settings of the learned rewards. A model's own code is imported only when it is built."""

import inspect
import os
import pkgutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from omegaconf import MISSING

from flowrl import hardware
from flowrl.checkpoints.locate import locate
from flowrl.errors import FlowRLError, require, require_within
from flowrl.files import fingerprint
from flowrl.rewards.env import Reward, at_the_end, potential_differences
from flowrl.rewards.scorer import Scorer
from flowrl.rollout.records import Episode

_NO_EFFECT_ON_SCORES = {"threshold", "progress_weight", "end_on_success", "batch_size", "device", "path"}


@dataclass
class LearnedReward(Reward):
    threshold: float = 0.5  # an episode is a success, and over, at the first decision after which its score gets here
    progress_weight: float = 1.0  # of the change in progress, where the model gives one
    end_on_success: bool = False  # let the env's own success end an episode, for an env that cannot go on after it
    batch_size: int = 8  # frames that a built-in model scores at once
    device: str = "auto"
    deterministic: bool = False  # slower, but the same bits on every run on one machine

    def __post_init__(self) -> None:
        require_within("reward", self, threshold=(0, 1), progress_weight=(0, 1000), batch_size=(1, 100_000))

    def __call__(self, episodes: Sequence[Episode], gamma: float) -> list[np.ndarray]:
        rewards = [at_the_end(each, bool(each.verdict)) for each in episodes]
        for reward, episode in zip(rewards, episodes, strict=True):
            if episode.progress:
                # The last potential is kept, so that a near miss is worth more than doing nothing.
                *before, last = episode.progress
                reward += self.progress_weight * potential_differences(before, gamma, last)
        return rewards

    def build(self) -> Scorer:
        device = hardware.choose_device(self.device, "reward.device")
        return self._build(device, 1 if self.deterministic else self.batch_size)

    def identity(self) -> dict[str, Any]:
        """All that the scores depend on: the model's contents, wherever it lies, and its settings."""
        settings = {key: value for key, value in asdict(self).items() if key not in _NO_EFFECT_ON_SCORES}
        return {"kind": type(self).__name__, "fingerprint": fingerprint(self._files())} | settings

    def _build(self, device: torch.device, batch_size: int) -> Scorer:
        raise NotImplementedError

    def _files(self) -> list[Path]:
        raise NotImplementedError


@dataclass
class _SavedReward(LearnedReward):
    path: str = MISSING  # a folder or a hub id

    def _files(self) -> list[Path]:
        return [locate(self.path)]


@dataclass
class ClassifierReward(_SavedReward):
    """A lerobot reward classifier, from `flowrl.classifier` or `lerobot-train`."""

    batch_size: int = 64
    cameras: dict[str, str] = field(default_factory=dict)  # the classifier's camera: the env's

    def _build(self, device: torch.device, batch_size: int) -> Scorer:
        from flowrl.rewards.classifier import ClassifierScorer

        return ClassifierScorer(locate(self.path), device, batch_size, self.cameras)


@dataclass
class RobometerReward(_SavedReward):
    """Robometer, as lerobot saves it or from `flowrl.quantize`."""

    path: str = "lerobot/Robometer-4B"
    camera: str | None = None  # unset: the first
    frames: int = 4  # that it sees for each score, spread over the episode so far

    def __post_init__(self) -> None:
        super().__post_init__()
        require_within("reward", self, frames=(1, 256))

    def _build(self, device: torch.device, batch_size: int) -> Scorer:
        from flowrl.rewards.robometer import Robometer, RobometerScorer

        return RobometerScorer(Robometer.load(locate(self.path), device), batch_size, self.camera, self.frames)


@dataclass
class TOPReward(_SavedReward):
    """How likely a Qwen3-VL model finds the claim that the task is done."""

    path: str = "Qwen/Qwen3-VL-8B-Instruct"
    camera: str | None = None
    frames: int = 8
    floor: float = -20.0  # the log-probability that counts as no progress

    def __post_init__(self) -> None:
        super().__post_init__()
        require_within("reward", self, frames=(1, 256), floor=(-1000, -0.001))

    def _build(self, device: torch.device, batch_size: int) -> Scorer:
        from flowrl.rewards.topreward import TOPRewardScorer

        return TOPRewardScorer(locate(self.path), device, batch_size, self.camera, self.frames, self.floor)


@dataclass
class CustomReward(LearnedReward):
    """Your own class with ``score(frames, instruction)``."""

    target: str = MISSING  # module.Class
    options: dict[str, Any] = field(default_factory=dict)  # its constructor's arguments

    def _build(self, device: torch.device, batch_size: int) -> Scorer:
        kind = self._resolve()
        try:
            inspect.signature(kind).bind(**self.options)
        except TypeError as error:
            raise FlowRLError(f"reward.options do not fit {self.target}: {error}. Correct them.") from error
        return kind(**self.options)

    def _files(self) -> list[Path]:
        """The class's source file, and any file that an option names, such as its weights."""
        named = [value for value in self.options.values() if isinstance(value, str)]
        source = getattr(inspect.getmodule(self._resolve()), "__file__", "")
        return [Path(name) for name in (source, *named) if os.path.isfile(name)]

    def _resolve(self) -> Any:
        try:
            kind = pkgutil.resolve_name(self.target)
        except (ImportError, AttributeError, ValueError) as error:
            raise FlowRLError(
                f"Cannot import reward.target={self.target}: {error}. Name it as module.Class, with the module in the "
                "working directory or installed."
            ) from error
        require(
            inspect.isclass(kind) and callable(getattr(kind, "score", None)),
            f"reward.target={self.target} is not a class with a method score(frames, instruction). Name one that is.",
        )
        return kind
