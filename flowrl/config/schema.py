"""All the settings of a training run, and their form in its ``config.yaml``."""

import contextlib
import os
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml
from omegaconf import MISSING
from pydantic import TypeAdapter

from flowrl.adapters.settings import PolicyConfig
from flowrl.algorithms.settings import AlgoConfig, DemonstrationsConfig
from flowrl.base.errors import FlowRLError, require, require_choice
from flowrl.base.files import write_atomically
from flowrl.base.migrate import migrate_settings
from flowrl.base.settings import Mark, marked
from flowrl.config.choices import CHOICES, LOGGERS, choice_of
from flowrl.policy.noise.settings import NoiseConfig
from flowrl.rewards.settings import RewardConfig
from flowrl.simulation.settings import EnvConfig
from flowrl.training.settings import LoopConfig

DEFINING_GROUPS = ("policy", "env", "noise", "algo", "reward", "demos")
"""What a run is made of. The other groups may change when it resumes."""


@dataclass
class TrainingConfig(LoopConfig):
    policy: PolicyConfig = field(default_factory=PolicyConfig)
    env: EnvConfig = MISSING
    noise: NoiseConfig = MISSING
    algo: AlgoConfig = MISSING
    reward: RewardConfig = MISSING
    demos: DemonstrationsConfig = field(default_factory=DemonstrationsConfig)

    def __post_init__(self) -> None:
        for name in self.run.loggers:
            require_choice("run.loggers", name, LOGGERS)
        self.deploy.require_a_command()
        group_size = self.algo.episodes_per_start()
        require(
            self.train.episodes % group_size == 0,
            f"train.episodes={self.train.episodes} does not make whole groups. Choose a multiple of "
            f"algo.group_size={group_size}.",
        )


def as_yaml(config: TrainingConfig) -> str:
    """Every setting, and under ``groups`` what was chosen for each group."""
    choices = {group: choice_of(group, getattr(config, group)) for group in CHOICES}
    settings: dict[str, Any] = {"groups": choices} | asdict(config)
    for group in DEFINING_GROUPS:
        for key in marked(getattr(config, group), Mark.PATH):
            paths = settings[group][key]
            settings[group][key] = list(map(_absolute, paths)) if isinstance(paths, list) else _absolute(paths)
    return yaml.safe_dump(settings, allow_unicode=True, sort_keys=False)


def _absolute(path: str | None) -> str | None:
    """So that it is found from any directory. A hub id stays as it is."""
    return os.path.abspath(path) if path and os.path.exists(path) else path


def write_run(folder: Path, config: TrainingConfig) -> None:
    """Resuming with the same settings leaves the file as it is."""
    if (folder / "config.yaml").exists():
        with contextlib.suppress(FlowRLError):
            saved = read_run(folder)
            if as_yaml(saved) == as_yaml(
                replace(config, run=replace(config.run, dir=saved.run.dir, resume=saved.run.resume))
            ):
                return
    write_atomically(folder / "config.yaml", as_yaml(config))


def read_run(folder: Path) -> TrainingConfig:
    """The settings that a run was made with. Any that its release did not have yet take their defaults."""
    file = folder / "config.yaml"
    try:
        saved = migrate_settings(yaml.safe_load(file.read_bytes()))
        for group, name in saved.pop("groups").items():
            saved[group] = TypeAdapter(CHOICES[group][name].settings).validate_python(saved[group])
        return TypeAdapter(TrainingConfig).validate_python(saved)
    except (yaml.YAMLError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise FlowRLError(
            f"Cannot read {file} ({error!r}). Restore it, or copy the checkpoint out of the run."
        ) from error
