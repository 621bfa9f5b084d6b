"""The settings of each command, and the choices that Hydra offers for each group."""

from dataclasses import dataclass, field

from hydra.core.config_store import ConfigStore
from omegaconf import MISSING

from flowrl.adapters.loading import PolicyConfig
from flowrl.algorithms.config import AlgoConfig
from flowrl.algorithms.grpo import GRPOConfig
from flowrl.algorithms.ppo import PPOConfig
from flowrl.env_config import SO101_TASKS, EnvConfig, GymConfig, LeRobotConfig, SO101Config
from flowrl.errors import require, require_within
from flowrl.noise import NoiseConfig, ReinFlowConfig, SDEConfig, SmoothConfig
from flowrl.rewards.env import EnvReward
from flowrl.trainer import Settings


@dataclass
class TrainingConfig(Settings):
    policy: PolicyConfig = field(default_factory=PolicyConfig)
    env: EnvConfig = MISSING
    noise: NoiseConfig = MISSING
    algo: AlgoConfig = MISSING
    reward: EnvReward = MISSING

    def __post_init__(self) -> None:
        require_within("", self, seed=(0, 2**32))
        require(
            self.train.episodes % self.algo.group_size == 0,
            f"train.episodes={self.train.episodes} does not make whole groups. Choose a multiple of "
            f"algo.group_size={self.algo.group_size}.",
        )


_GROUPS: dict[str, dict[str, object]] = {
    "env": {task: SO101Config(task=task) for task in SO101_TASKS} | {"gym": GymConfig, "lerobot": LeRobotConfig},
    "noise": {"reinflow": ReinFlowConfig, "smooth": SmoothConfig, "sde": SDEConfig},
    "algo": {"ppo": PPOConfig, "grpo": GRPOConfig},
    "reward": {"env": EnvReward},
}
for _group, _choices in _GROUPS.items():
    for _name, _node in _choices.items():
        ConfigStore.instance().store(_name, _node, group=_group)
