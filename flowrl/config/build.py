"""From settings to built objects."""

import contextlib
import functools
import hashlib
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from flowrl.adapters.base import Adapter
from flowrl.adapters.loading import PolicyConfig, load_adapter
from flowrl.algorithms.base import Algorithm, Setup
from flowrl.algorithms.demonstrations import DemonstrationLoss
from flowrl.base import devices, threads
from flowrl.base.distributed import World
from flowrl.base.errors import require, require_package
from flowrl.checkpoints.info import CheckpointInfo
from flowrl.config.choices import CHOICES, LOGGERS, choice_of
from flowrl.config.schema import TrainingConfig
from flowrl.data.sources import ReplaySource
from flowrl.envs import is_task_file
from flowrl.envs.gl import NoOpenGLError, choose_backend
from flowrl.envs.wrappers import SuccessAtEnd
from flowrl.policy.flow import FlowRL
from flowrl.policy.noise.base import Noise, NoiseConfig
from flowrl.rewards.models.choices import model_identity
from flowrl.rewards.returns import Reward, env_rewards, learned_rewards
from flowrl.rewards.scorer import Scorer
from flowrl.rewards.settings import EnvReward, LearnedReward, RewardConfig
from flowrl.rewards.verdicts import ModelJudge
from flowrl.rollout.player import Player
from flowrl.simulation.contract import EnvFactory, EnvSpec, Simulation
from flowrl.simulation.pool import EnvPool
from flowrl.simulation.recipes import EnvRecipe, with_absolute_paths
from flowrl.simulation.settings import EnvConfig, ForeignConfig, SO101Config
from flowrl.training.preflight import check_fit, trained_image_size
from flowrl.training.run_folder import RunFolder
from flowrl.training.trainer import Trainer

_MAX_DEFAULT_WORKERS = 16
# Settings that may differ when a run resumes. A model's path may too, because its contents are compared instead.
_FREE = {
    "policy": {"path", "revision", "device", "backbone_dtype", "threads", "allow_small_images", "stats", "cuda_graphs"},
    "env": {"batch", "workers", "timeout", "max_restarts"},
    "demos": {"dataset"},
    "algo": {"demonstrations"},
    "reward": {"path", "device", "batch_size", "trust_remote_code"},
}


def _chosen(group: str, settings: object, *arguments: object) -> Any:
    return CHOICES[group][choice_of(group, settings)].build(settings, *arguments)


def env_for(env: EnvConfig, policy: PolicyConfig, info: CheckpointInfo | None = None) -> EnvConfig:
    """The env's settings, with what they leave to the checkpoint filled in."""
    if isinstance(env, SO101Config):
        # So that a run finds its files from any folder. Release 0.1 saved `meshes` as given.
        env = replace(with_absolute_paths(env), meshes=env.meshes)
    if not isinstance(env, SO101Config | ForeignConfig) or env.image_size is not None:
        return env
    if isinstance(env, ForeignConfig) and env.look == "stock":
        return env
    info = info or policy.resolve()
    return replace(env, image_size=list(trained_image_size(info.config, info.training_data)))


def recipe(env: EnvConfig) -> EnvRecipe:
    return _chosen("env", env)


def env_factory(env: EnvConfig, make_env: EnvFactory | None = None) -> EnvFactory:
    with contextlib.suppress(NoOpenGLError):  # once for all workers; an env that needs it says so itself
        choose_backend()
    make = make_env or recipe(env).make_env
    return (lambda: SuccessAtEnd(make())) if env.success_at_end else make


def pool(env: EnvConfig, make_env: EnvFactory | None = None) -> EnvPool:
    workers = min(threads.cores(), _MAX_DEFAULT_WORKERS) if env.workers is None else env.workers
    return EnvPool(env_factory(env, make_env), env.batch, workers, env.timeout, env.max_restarts)


def adapter(policy: PolicyConfig, spec: EnvSpec, info: CheckpointInfo | None = None) -> Adapter:
    """Load a policy for this env, and refuse it if it does not fit."""
    threads.fit_to_cores(policy.threads)
    info = info or policy.resolve()
    loaded = load_adapter(policy, spec.cameras, info)
    check_fit(loaded, spec, policy.allow_small_images, info.training_data)
    return loaded


def noise(config: NoiseConfig, steps: int, positions: int, joints: int) -> Noise:
    return _chosen("noise", config, steps, positions, joints)


def flow(loaded: Adapter, config: NoiseConfig) -> FlowRL:
    return FlowRL(loaded, noise(config, loaded.steps, loaded.executed, loaded.action_size))


def scorer(config: LearnedReward) -> Scorer:
    device = devices.choose_device(config.device, "reward.device")
    return _chosen("reward", config, device, 1 if config.deterministic else config.batch_size)


def judge(config: RewardConfig | None) -> ModelJudge | None:
    return ModelJudge(config, scorer(config)) if isinstance(config, LearnedReward) else None


def reward(config: RewardConfig) -> Reward:
    if isinstance(config, LearnedReward):
        return functools.partial(learned_rewards, config)
    assert isinstance(config, EnvReward)
    return functools.partial(env_rewards, config)


def evaluation_player(simulation: Simulation, config: RewardConfig | None, world: World | None = None) -> Player:
    """An evaluation takes the env's word, and loads a reward model only if there is none."""
    return Player(simulation, world, None if simulation.spec.knows_success else judge(config))


def training_player(simulation: Simulation, config: RewardConfig, world: World | None = None) -> Player:
    return Player(simulation, world, judge(config), dense=isinstance(config, EnvReward) and config.dense)


def algorithm(config: TrainingConfig, loaded: Adapter, player: Player, folder: Path) -> Algorithm:
    name = choice_of("algo", config.algo)
    require(
        player.spec.has_potential or not getattr(config.reward, "shaping", 0),
        "reward.shaping needs an env with a potential() method. Set reward.shaping=0.",
    )
    require(
        CHOICES["algo"][name].takes_env_rewards
        or not isinstance(config.reward, EnvReward)
        or config.reward == EnvReward(),
        f"algo={name} learns from success alone. Remove reward.dense and reward.shaping.",
    )
    policy = flow(loaded, config.noise)
    memory = config.memory.halved() if config.demos.dataset else config.memory  # one half is for the demonstrations
    setup = Setup(
        policy, player, reward(config.reward), config.noise, memory, folder, config.seed, _replays(config.env)
    )
    chosen: Algorithm = _chosen("algo", config.algo, setup)
    if config.demos.dataset:
        chosen.optimiser.terms.append(DemonstrationLoss(config.demos, setup))
    return chosen


def _replays(env: EnvConfig) -> ReplaySource | None:
    if not (isinstance(env, SO101Config) and env.replays):
        return None
    exact = replace(env, randomize={}, limits={})
    return ReplaySource(env.replays, env_factory(env), env_factory(exact))


def trainer(
    config: TrainingConfig,
    simulation: Simulation,
    folder: RunFolder,
    world: World | None = None,
    info: CheckpointInfo | None = None,
) -> Trainer:
    for extra in {"trackio", "wandb"} & set(config.run.loggers):  # now, rather than after the first evaluation
        require_package(extra, extra)
    player = training_player(simulation, config.reward, world)
    loaded = adapter(config.policy, simulation.spec, info)
    identity = _identity(config, loaded)
    loggers = [LOGGERS[name] for name in config.run.loggers]
    return Trainer(algorithm(config, loaded, player, folder.path), loaded, player, folder, config, loggers, identity)


def essentials(group: str, settings: Any) -> dict[str, Any]:
    """A group's settings, without those that say only where and how fast it runs."""
    return {key: value for key, value in asdict(settings).items() if key not in _FREE.get(group, ())}


def _identity(config: TrainingConfig, loaded: Adapter) -> dict[str, Any]:
    digest = hashlib.sha256()
    stats = {
        f"{key}.{name}": value
        for key, column in loaded.checkpoint.processors.stats.items()
        for name, value in column.items()
    }
    for _, tensor in sorted((loaded.checkpoint.stored | stats).items()):
        digest.update(tensor.flatten().contiguous().view(torch.uint8).numpy().data)
    identity: dict[str, Any] = {"the starting policy's fingerprint": digest.hexdigest()[:16], "seed": config.seed}
    for group in ("policy", "env", "noise", "algo", "reward", "demos"):
        identity |= {f"{group}.{key}": value for key, value in essentials(group, getattr(config, group)).items()}
    if isinstance(config.env, SO101Config) and is_task_file(config.env.task):
        from flowrl.envs.so101.task_file import read_task

        task = read_task(config.env.task).model_dump_json(exclude_unset=True)
        identity["env.task"] = f"a file with the fingerprint {hashlib.sha256(task.encode()).hexdigest()[:16]}"
    if isinstance(config.reward, LearnedReward):
        model = model_identity(config.reward)
        identity["the reward model's fingerprint"] = model["fingerprint"]
        identity["the fingerprint of its other files"] = model.get("other_files")
    return identity
