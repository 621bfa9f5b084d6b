"""The registrations: every choice of `env`, `noise`, `algo` and `reward`, and every logger.

What builds a choice is named by its import path, so that this module loads at once.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from typing import Any

from flowrl.algorithms.settings import (
    CoachConfig,
    GRPOConfig,
    ImitateConfig,
    OfflineConfig,
    PPOConfig,
)
from flowrl.envs import TASKS
from flowrl.envs.gym.settings import GymConfig
from flowrl.envs.lerobot.settings import LeRobotConfig
from flowrl.envs.so101.settings import SO101Config
from flowrl.policy.noise.settings import ReinFlowConfig, SDEConfig, SmoothConfig
from flowrl.rewards.settings import ClassifierReward, CustomReward, EnvReward, RobometerReward, TOPReward


@dataclass(frozen=True)
class Choice:
    settings: type
    build: str = ""  # a callable that takes the settings first. An env's settings name its plug-in instead.
    defaults: Mapping[str, Any] = field(default_factory=dict)  # that it changes, by group


def _few_episodes(iterations: int) -> dict[str, Any]:
    return {"train": {"iterations": iterations, "episodes": 64}, "eval": {"every": iterations // 2}}


CHOICES: dict[str, dict[str, Choice]] = {
    "env": {
        **{task: Choice(SO101Config, defaults={"env": {"task": task}}) for task in TASKS},
        "gym": Choice(GymConfig),
        "lerobot": Choice(LeRobotConfig),
        **{installed.name: Choice(installed.load()) for installed in entry_points(group="flowrl.envs")},
    },
    "noise": {
        "smooth": Choice(SmoothConfig, "flowrl.policy.noise.smooth:smooth_noise"),
        "reinflow": Choice(ReinFlowConfig, "flowrl.policy.noise.reinflow:reinflow_noise"),
        "sde": Choice(SDEConfig, "flowrl.policy.noise.sde:sde_noise"),
    },
    "algo": {
        "ppo": Choice(PPOConfig, "flowrl.algorithms.ppo:ppo"),
        "grpo": Choice(GRPOConfig, "flowrl.algorithms.grpo:grpo"),
        "coach": Choice(CoachConfig, "flowrl.algorithms.coach.algorithm:Coaching", _few_episodes(12)),
        "imitate": Choice(ImitateConfig, "flowrl.algorithms.imitate:Imitation", _few_episodes(16)),
        "offline": Choice(OfflineConfig, defaults={"train": {"iterations": 20}}),  # `training/offline.py` runs it
    },
    "reward": {  # a learned one builds the model that scores frames
        "env": Choice(EnvReward),
        "classifier": Choice(ClassifierReward, "flowrl.rewards.models.choices:classifier"),
        "robometer": Choice(RobometerReward, "flowrl.rewards.models.choices:robometer"),
        "topreward": Choice(TOPReward, "flowrl.rewards.models.choices:topreward"),
        "custom": Choice(CustomReward, "flowrl.rewards.models.choices:custom"),
    },
}
LOGGERS = {
    "tensorboard": "flowrl.reports.tensorboard:TensorBoard",
    "progress_bar": "flowrl.reports.loggers:ProgressBar",
    "trackio": "flowrl.reports.trackers:Trackio",
    "wandb": "flowrl.reports.trackers:WandB",
}


def choice_of(group: str, settings: object) -> str:
    """The name of the choice that these settings are, or derive from."""
    names = [
        name for kind in type(settings).__mro__ for name, choice in CHOICES[group].items() if choice.settings is kind
    ]
    if not names:
        raise TypeError(f"{type(settings).__name__} is no registered choice of {group}. Add it to CHOICES.")
    return task if (task := getattr(settings, "task", "")) in names else names[0]
