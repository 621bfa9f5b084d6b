"""The registrations: every choice of `env`, `noise`, `algo` and `reward`, and every logger."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from flowrl.algorithms.coach.algorithm import Coaching
from flowrl.algorithms.coach.settings import CoachConfig
from flowrl.algorithms.grpo import GRPOConfig, grpo
from flowrl.algorithms.imitate import ImitateConfig, Imitation
from flowrl.algorithms.ppo import PPOConfig, ppo
from flowrl.envs import TASKS
from flowrl.policy.noise.reinflow import ReinFlowConfig, reinflow_noise
from flowrl.policy.noise.sde import SDEConfig, sde_noise
from flowrl.policy.noise.smooth import SmoothConfig, smooth_noise
from flowrl.reports.loggers import OpenLogger, ProgressBar
from flowrl.reports.tensorboard import TensorBoard
from flowrl.reports.trackers import Trackio, WandB
from flowrl.rewards.models import choices as models
from flowrl.rewards.settings import ClassifierReward, CustomReward, EnvReward, RobometerReward, TOPReward
from flowrl.simulation.recipes import gym_recipe, lerobot_recipe, so101_recipe
from flowrl.simulation.settings import GymConfig, LeRobotConfig, SO101Config


@dataclass(frozen=True)
class Choice:
    settings: type
    build: Callable[..., Any]  # takes the settings first
    defaults: Mapping[str, Any] = field(default_factory=dict)  # that it changes, by group
    takes_env_rewards: bool = False  # of an algorithm: whether it can learn from more than success
    full_size_preset: str = "full_size"  # of an algorithm: what `preset=full_size` stands for


def _few_episodes(iterations: int) -> dict[str, Any]:
    return {"train": {"iterations": iterations, "episodes": 64}, "eval": {"every": iterations // 2}}


CHOICES: dict[str, dict[str, Choice]] = {
    "env": {
        **{task: Choice(SO101Config, so101_recipe, {"env": {"task": task}}) for task in TASKS},
        "gym": Choice(GymConfig, gym_recipe),
        "lerobot": Choice(LeRobotConfig, lerobot_recipe),
    },
    "noise": {
        "smooth": Choice(SmoothConfig, smooth_noise),
        "reinflow": Choice(ReinFlowConfig, reinflow_noise),
        "sde": Choice(SDEConfig, sde_noise),
    },
    "algo": {
        "ppo": Choice(PPOConfig, ppo, takes_env_rewards=True),
        "grpo": Choice(GRPOConfig, grpo, takes_env_rewards=True),
        "coach": Choice(CoachConfig, Coaching, _few_episodes(12), full_size_preset="full_size_coach"),
        "imitate": Choice(ImitateConfig, Imitation, _few_episodes(16), full_size_preset="full_size_coach"),
    },
    "reward": {  # each builds the model that scores frames
        "env": Choice(EnvReward, lambda *_: None),
        "classifier": Choice(ClassifierReward, models.classifier),
        "robometer": Choice(RobometerReward, models.robometer),
        "topreward": Choice(TOPReward, models.topreward),
        "custom": Choice(CustomReward, models.custom),
    },
}
LOGGERS: dict[str, OpenLogger] = {
    "tensorboard": TensorBoard,
    "progress_bar": ProgressBar,
    "trackio": Trackio,
    "wandb": WandB,
}


def choice_of(group: str, settings: object) -> str:
    """The name of the choice that these settings are, or derive from."""
    names = [
        name for kind in type(settings).__mro__ for name, choice in CHOICES[group].items() if choice.settings is kind
    ]
    if not names:
        raise TypeError(f"{type(settings).__name__} is no registered choice of {group}. Add it to CHOICES.")
    return task if (task := getattr(settings, "task", "")) in names else names[0]
