"""The settings of each command, and the choices that Hydra offers for each group."""

import os
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import yaml
from hydra.core.config_store import ConfigStore
from omegaconf import MISSING

from flowrl.adapters.loading import PolicyConfig
from flowrl.algorithms.config import AlgoConfig
from flowrl.algorithms.grpo import GRPOConfig
from flowrl.algorithms.ppo import PPOConfig
from flowrl.env_config import SO101_TASKS, EnvConfig, GymConfig, LeRobotConfig, SO101Config
from flowrl.errors import FlowRLError, require, require_within
from flowrl.noise import NoiseConfig, ReinFlowConfig, SDEConfig, SmoothConfig
from flowrl.rewards.config import ClassifierReward, CustomReward, RobometerReward, TOPReward
from flowrl.rewards.env import EnvReward, Reward
from flowrl.trainer import Settings


@dataclass
class TrainingConfig(Settings):
    policy: PolicyConfig = field(default_factory=PolicyConfig)
    env: EnvConfig = MISSING
    noise: NoiseConfig = MISSING
    algo: AlgoConfig = MISSING
    reward: Reward = MISSING

    def __post_init__(self) -> None:
        require_within("", self, seed=(0, 2**32))
        require(
            self.train.episodes % self.algo.group_size == 0,
            f"train.episodes={self.train.episodes} does not make whole groups. Choose a multiple of "
            f"algo.group_size={self.algo.group_size}.",
        )


_GROUPS: dict[str, dict[str, Any]] = {
    "env": {task: SO101Config(task=task) for task in SO101_TASKS} | {"gym": GymConfig, "lerobot": LeRobotConfig},
    "noise": {"reinflow": ReinFlowConfig, "smooth": SmoothConfig, "sde": SDEConfig},
    "algo": {"ppo": PPOConfig, "grpo": GRPOConfig},
    "reward": {
        "env": EnvReward,
        "classifier": ClassifierReward,
        "robometer": RobometerReward,
        "topreward": TOPReward,
        "custom": CustomReward,
    },
}
for _group, _choices in _GROUPS.items():
    for _name, _node in _choices.items():
        ConfigStore.instance().store(_name, _node, group=_group)


def as_yaml(config: TrainingConfig) -> str:
    """A run's ``config.yaml``: every setting, and under ``groups`` what was chosen for each group."""
    groups = {
        group: name
        for group, choices in _GROUPS.items()
        for name, node in choices.items()
        if type(getattr(config, group)) is node or name == getattr(getattr(config, group), "task", None)
    }
    settings = {"groups": groups} | asdict(config)
    for model in (settings["policy"], settings["reward"]):  # so that they are found from any directory
        if model.get("path") and os.path.exists(model["path"]):
            model["path"] = os.path.abspath(model["path"])
    return yaml.safe_dump(settings, allow_unicode=True, sort_keys=False)


def read_run(folder: Path) -> TrainingConfig:
    """The settings that a run was made with. Any that its release did not have yet take their defaults."""
    file = folder / "config.yaml"
    try:
        saved = yaml.safe_load(file.read_bytes())
        kinds = {each.name: each.type for each in fields(TrainingConfig)}
        for group, name in saved.pop("groups").items():
            node = _GROUPS[group][name]
            kinds[group] = node if isinstance(node, type) else type(node)
        return TrainingConfig(**{key: _rebuild(kinds[key], value) for key, value in saved.items()})
    except (yaml.YAMLError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise FlowRLError(f"Cannot read {file} ({error!r}). Restore it, or set env and baseline yourself.") from error


def _rebuild(kind: Any, value: Any) -> Any:
    return kind(**value) if isinstance(value, dict) else kind(value)
