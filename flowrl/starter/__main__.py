"""`python -m flowrl.starter`: clone a small SmolVLA from scripted demonstrations, to about half success."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from lerobot.policies.factory import make_pre_post_processors
from tqdm import tqdm

from flowrl import cli, seeds
from flowrl.adapters.smolvla import SmolVLAAdapter
from flowrl.checkpoints.checkpoint import Checkpoint
from flowrl.checkpoints.locate import locate
from flowrl.demonstrations import Demonstration, demonstrate
from flowrl.env_config import SO101Config
from flowrl.errors import require_within
from flowrl.files import fresh_folder
from flowrl.starter.cloning import Frames, clone_expert, clone_whole_network
from flowrl.starter.model import small_smolvla, write_backbone

_PRETRAINING = {"so101_pick": 0.8, "so101_place": 0.2}  # shares of the accurate demonstrations
_STRIDE = 5  # neighbouring frames are alike, so more episodes are worth more than more frames


@dataclass
class StarterConfig:
    dir: str | None = None  # unset: a new folder in checkpoints/
    seed: int = 0
    backbone: str | None = None  # a starter whose backbone to reuse; unset: train one
    backbone_episodes: int = 3000
    backbone_steps: int = 3200
    task: str = "so101_pick"
    episodes: int = 200
    aim_error: float = 0.015  # metres
    expert_steps: int = 1000
    chunk_size: int = 16
    n_action_steps: int = 16
    max_action_dim: int = 6
    num_steps: int = 5

    def __post_init__(self) -> None:
        steps, size = (1, 10_000_000), (1, 1000)
        require_within("", self, backbone_episodes=(1, 100_000))
        require_within(
            "",
            self,
            backbone_steps=steps,
            expert_steps=steps,
            episodes=(1, 100_000),
            aim_error=(0, 0.1),
        )
        require_within(
            "", self, chunk_size=size, n_action_steps=(1, self.chunk_size), max_action_dim=(6, 1000), num_steps=size
        )


def build(config: StarterConfig) -> None:
    folder = fresh_folder(config.dir, "checkpoints", "starter")
    env = SO101Config(task=config.task)
    torch.manual_seed(config.seed)
    with TemporaryDirectory() as scratch:
        if config.backbone is None:
            pretrained = _pretrain(Path(scratch), config.backbone_episodes, config.backbone_steps)
        else:
            pretrained = Checkpoint.load(locate(config.backbone), torch.device("cpu"))
        policy = _with_fresh_expert(pretrained.policy, config)
        # The frozen state projection was fitted to the pretraining statistics, so those stay.
        pre, post = make_pre_post_processors(policy.config, dataset_stats=pretrained.processors.stats)
        demonstrations = _record(env, seeds.DEMONSTRATION[-config.episodes :], config.aim_error)
        clone_expert(policy, pre, Frames(demonstrations, config.chunk_size), config.expert_steps)
        Checkpoint.of(policy, pre, post).save(folder, {}, home=folder)
    print(f"Saved in {folder}")


def _pretrain(scratch: Path, episodes: int, steps: int) -> Checkpoint:
    write_backbone(scratch)
    policy = small_smolvla(scratch)
    recorded = (
        _record(SO101Config(task=task), seeds.DEMONSTRATION[: round(share * episodes)], 0)
        for task, share in _PRETRAINING.items()
    )
    frames = Frames([each for demonstrations in recorded for each in demonstrations], policy.config.chunk_size)
    pre, post = make_pre_post_processors(policy.config, dataset_stats=frames.stats())
    clone_whole_network(policy, pre, frames, steps)
    return Checkpoint.of(policy, pre, post)


def _with_fresh_expert(pretrained: Any, config: StarterConfig) -> Any:
    shape = {name: getattr(config, name) for name in ("chunk_size", "n_action_steps", "max_action_dim", "num_steps")}
    policy = small_smolvla(Path(pretrained.config.vlm_model_name), **shape).requires_grad_(False)
    for name in ("vlm_with_expert.vlm", "state_proj"):
        policy.model.get_submodule(name).load_state_dict(pretrained.model.get_submodule(name).state_dict())
    for name in SmolVLAAdapter.trained_modules:
        policy.model.get_submodule(name).requires_grad_(True)
    return policy


def _record(config: SO101Config, env_seeds: range, aim_error: float) -> list[Demonstration]:
    with closing(config.factory()()) as env:
        shown = tqdm(env_seeds, desc=f"Demonstrating {config.task}", mininterval=2)
        return [demonstrate(env, seed, aim_error, _STRIDE) for seed in shown]


if __name__ == "__main__":
    cli.run("starter", StarterConfig, build)
