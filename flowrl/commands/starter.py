"""The command `flowrl.starter`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lerobot.policies.factory import make_pre_post_processors
from lerobot.utils.constants import ACTION, OBS_STATE

from flowrl.base import seeds
from flowrl.base.errors import FlowRLError, require
from flowrl.base.files import fresh_folder
from flowrl.checkpoints.checkpoint import Checkpoint
from flowrl.checkpoints.dataset import TrainingData
from flowrl.checkpoints.locate import locate
from flowrl.config.commands import StarterConfig
from flowrl.data.agreement import check_scale
from flowrl.data.trajectory import Trajectory
from flowrl.envs.so101.settings import SO101Config
from flowrl.simulation.plugin import plugin_for
from flowrl.starter.cache import BuildCache, is_unfinished, open_cache
from flowrl.starter.cloning import CloneSchedule, clone
from flowrl.starter.features import Features, features_of, statistics_of
from flowrl.starter.model import small_smolvla, write_backbone
from flowrl.starter.sources import from_dataset, from_env

_PRETRAINING = {"so101_pick": 0.8, "so101_place": 0.2}  # shares of the accurate demonstrations


def run(config: StarterConfig) -> None:
    resumes = config.dir is not None and is_unfinished(Path(config.dir).expanduser())
    source = Checkpoint.load(locate(config.backbone), torch.device("cpu")) if config.backbone else None
    demonstrations, data = _demonstrations(config)
    features = features_of(demonstrations[0])
    if source and config.dataset and features["input_features"][OBS_STATE] == source.policy.config.robot_state_feature:
        states = np.concatenate([each.states for each in demonstrations])
        check_scale(f"dataset={config.dataset}", states, source.processors.stats, "Convert it, or remove backbone.")
    folder = Path(str(config.dir)).expanduser() if resumes else fresh_folder(config.dir, "checkpoints", "starter")
    torch.manual_seed(config.seed)
    with open_cache(folder, asdict(config) | {"dir": None}) as cache:
        if not (source or config.vlm):
            write_backbone(cache.folder / "backbone", image_size=config.image_size)
            source = _pretrain(config, cache) if config.is_built_in else None
        if source:
            policy = _on_backbone_of(source.policy, config, features)
        elif config.vlm:
            policy = _on_pretrained_vlm(config, features)
        else:
            policy = _fresh_policy(cache.folder / "backbone", config, features)
        dtypes = {name: weight.dtype for name, weight in policy.state_dict().items()}

        # A frozen state projection was fitted to its own statistics, so those stay.
        stats = source.processors.stats if source else statistics_of(demonstrations)
        pre, post = make_pre_post_processors(policy.config, dataset_stats=stats)
        checkpoint = Checkpoint.of(policy.float(), pre, post)
        schedule = CloneSchedule(config.expert_steps, config.expert_lr, config.frugal)
        train_backbone = config.train_backbone or not (source or config.vlm)
        clone(checkpoint, demonstrations, schedule, cache, train_backbone, config.seed)
        as_lerobot_saves = {name: weight.to(dtypes[name]) for name, weight in policy.state_dict().items()}
        checkpoint.training_data = data
        checkpoint.save(folder, as_lerobot_saves, home=folder)
    print(f"Saved in {folder}")


def _demonstrations(config: StarterConfig) -> tuple[list[Trajectory], TrainingData]:
    if config.dataset and not config.env:
        return from_dataset(config.dataset, config.episodes, config.stride, config.image_size)
    count = config.episodes or 200
    env = plugin_for(config.env or SO101Config(task=config.task)).at_size(lambda: [config.image_size] * 2)
    if config.is_built_in:
        return from_env(env, seeds.DEMONSTRATION[-count:], count, config.aim_error or 0, config.stride), TrainingData()
    recorded: list[Trajectory] = []
    data = TrainingData()
    if config.dataset:
        recorded, data = from_dataset(config.dataset, None, config.stride, config.image_size, env)
    # A dataset from `flowrl.demos` has the first of these seeds.
    scripted = from_env(env, seeds.DEMONSTRATION[len(recorded) :], count, config.aim_error or 0, config.stride)
    shapes = [features_of(each[0]) for each in (recorded or scripted, scripted)]
    require(
        shapes[0] == shapes[1],
        f"The dataset has {shapes[0]}, and the env {shapes[1]}. Set env.cameras and env.image_size to match.",
    )
    return recorded + scripted, data


def _pretrain(config: StarterConfig, cache: BuildCache) -> Checkpoint:
    policy = small_smolvla(cache.folder / "backbone", image_size=config.image_size)
    demonstrations = []
    for task, share in _PRETRAINING.items():
        env = SO101Config(task=task, image_size=config.image_size)
        count = round(share * config.backbone_episodes)
        demonstrations += from_env(env, seeds.DEMONSTRATION, count, 0, config.stride)
    pre, post = make_pre_post_processors(policy.config, dataset_stats=statistics_of(demonstrations))
    checkpoint = Checkpoint.of(policy, pre, post)
    clone(checkpoint, demonstrations, CloneSchedule(config.backbone_steps), cache, True, config.seed)
    return checkpoint


def _fresh_policy(backbone: Path | str, config: StarterConfig, features: Features, **options: Any) -> Any:
    shape: dict[str, Any] = {**features}
    shape |= {name: getattr(config, name) for name in ("image_size", "chunk_size", "n_action_steps", "num_steps")}
    shape["max_state_dim"] = max(config.max_state_dim, features["input_features"][OBS_STATE].shape[0])
    shape["max_action_dim"] = max(config.max_action_dim, features["output_features"][ACTION].shape[0])
    return small_smolvla(backbone, expert_width_multiplier=config.expert_width, **shape | options)


def _on_backbone_of(source: Any, config: StarterConfig, features: Features) -> Any:
    theirs = source.config
    shared = {"num_vlm_layers": theirs.num_vlm_layers, "max_state_dim": theirs.max_state_dim}
    policy = _fresh_policy(theirs.vlm_model_name, config, features, **shared)
    has, needs = ((each.robot_state_feature.shape[0], each.action_feature.shape[0]) for each in (theirs, policy.config))
    require(
        has == needs,
        f"backbone={config.backbone} has a state and an action of {has} numbers, and the demonstrations of {needs}. "
        "Name a starter for this robot, or remove backbone.",
    )
    for name in ("vlm_with_expert.vlm", "state_proj"):
        policy.model.get_submodule(name).load_state_dict(source.model.get_submodule(name).state_dict())
    return policy


def _on_pretrained_vlm(config: StarterConfig, features: Features) -> Any:
    options = {"num_vlm_layers": config.vlm_layers, "live_padding": config.live_padding}
    try:
        policy = _fresh_policy(str(config.vlm), config, features, load_vlm_weights=True, **options)
    except (OSError, ValueError) as error:
        raise FlowRLError(f"Cannot load vlm={config.vlm}: {error}\nName a SmolVLM's hub id or folder.") from error
    policy.config.load_vlm_weights = False  # the checkpoint holds them, so no later load fetches them again
    return policy
