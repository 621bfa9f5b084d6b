"""Makes each reward model from its settings, and tells whether it has changed. Its code is imported only then."""

import inspect
import os
import pkgutil
from dataclasses import asdict
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from flowrl.base.errors import FlowRLError, require
from flowrl.base.files import fingerprint
from flowrl.checkpoints.locate import locate
from flowrl.rewards.scorer import Scorer
from flowrl.rewards.settings import (
    ClassifierReward,
    CustomReward,
    LearnedReward,
    RobometerReward,
    SavedReward,
    TOPReward,
)

_NO_EFFECT_ON_SCORES = {
    "threshold",
    "progress_weight",
    "end_on_success",
    "batch_size",
    "device",
    "path",
    "trust_remote_code",
}


def classifier(config: ClassifierReward, device: torch.device, batch_size: int) -> Scorer:
    from flowrl.rewards.models.classifier import ClassifierScorer

    return ClassifierScorer(locate(config.path), device, batch_size, config.cameras, config.trust_remote_code)


def robometer(config: RobometerReward, device: torch.device, batch_size: int) -> Scorer:
    from flowrl.rewards.models.robometer import Robometer, RobometerScorer

    return RobometerScorer(Robometer.load(locate(config.path), device), batch_size, config.camera, config.frames)


def topreward(config: TOPReward, device: torch.device, batch_size: int) -> Scorer:
    from flowrl.rewards.models.topreward import TOPRewardScorer

    return TOPRewardScorer(locate(config.path), device, batch_size, config.camera, config.frames, config.floor)


def custom(config: CustomReward, device: torch.device, batch_size: int) -> Scorer:
    kind = _resolve(config.target)
    try:
        inspect.signature(kind).bind(**config.options)
    except TypeError as error:
        raise FlowRLError(f"reward.options do not fit {config.target}: {error}. Correct them.") from error
    return kind(**config.options)


def model_identity(config: LearnedReward) -> dict[str, Any]:
    """All that the scores depend on: the model's contents, wherever it lies, and its settings."""
    files = [locate(config.path)] if isinstance(config, SavedReward) else []
    others = []
    if isinstance(config, CustomReward):  # its source file, and any file that an option names, such as its weights
        named = [value for value in config.options.values() if isinstance(value, str)]
        module = inspect.getmodule(_resolve(config.target))
        files = [Path(name) for name in (getattr(module, "__file__", ""), *named) if os.path.isfile(name)]
        others = [path for path in (*_neighbours(module), *_paths_in(config.options)) if path not in files]
    settings = {key: value for key, value in asdict(config).items() if key not in _NO_EFFECT_ON_SCORES}
    settings |= {"other_files": fingerprint(others)} if others else {}  # apart, so that format 1's keys still match
    return {"kind": type(config).__name__, "fingerprint": fingerprint(files)} | settings


def _paths_in(value: object) -> list[Path]:
    """The files and folders that an option names, at any depth. Not the working directory, which holds outputs."""
    if isinstance(value, dict | list | tuple):
        return [path for inner in (value.values() if isinstance(value, dict) else value) for path in _paths_in(inner)]
    exists = isinstance(value, str) and os.path.exists(os.path.expanduser(value))
    return [path] if exists and not Path.cwd().is_relative_to((path := Path(str(value)).expanduser()).resolve()) else []


def _neighbours(module: ModuleType | None) -> list[Path]:
    """The source files in and under a module's folder that it imports, itself or through those."""
    if not (source := getattr(module, "__file__", None)):
        return []
    found = {source}
    waiting = [module]
    while waiting:
        for used in map(inspect.getmodule, list(vars(waiting.pop()).values())):
            file = getattr(used, "__file__", None) or source
            if file not in found and Path(file).is_relative_to(Path(source).parent) and "site-packages" not in file:
                found.add(file)
                waiting.append(used)
    return sorted(map(Path, found - {source}))


def _resolve(target: str) -> Any:
    try:
        kind = pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise FlowRLError(
            f"Cannot import reward.target={target}: {error}. Name it as module.Class, with the module in the "
            "working directory or installed."
        ) from error
    require(
        inspect.isclass(kind) and callable(getattr(kind, "score", None)),
        f"reward.target={target} is not a class with a method score(frames, instruction). Name one that is.",
    )
    return kind
