"""From settings to built objects."""

import contextlib
import functools
import pkgutil
from pathlib import Path
from typing import Any

from flowrl.adapters.base import Adapter
from flowrl.adapters.loading import load_adapter_from
from flowrl.adapters.settings import PolicyConfig
from flowrl.algorithms.anchor import AnchorLoss
from flowrl.algorithms.base import Algorithm, Setup
from flowrl.algorithms.demonstrations import DemonstrationLoss
from flowrl.algorithms.optimisers.lora import LoRA
from flowrl.algorithms.settings import DistillationConfig, OnlineConfig
from flowrl.base import devices, threads
from flowrl.base.distributed import World
from flowrl.base.errors import require, require_package
from flowrl.base.files import require_disk
from flowrl.checkpoints.dataset import TrainingData
from flowrl.config.choices import CHOICES, LOGGERS, choice_of
from flowrl.config.identity import identity_of
from flowrl.config.schema import TrainingConfig
from flowrl.data.checkpoint_info import CheckpointInfo
from flowrl.data.recordings import plain_joint_names
from flowrl.policy.flow import FlowRL
from flowrl.policy.noise.base import Noise
from flowrl.policy.noise.settings import NoiseConfig
from flowrl.rewards.returns import Reward, env_rewards, learned_rewards
from flowrl.rewards.scorer import Scorer
from flowrl.rewards.settings import EnvReward, LearnedReward, RewardConfig
from flowrl.rewards.verdicts import ModelJudge
from flowrl.rollout.player import Player, Stop, never
from flowrl.rollout.settings import MemoryConfig
from flowrl.simulation.contract import EnvFactory, EnvSpec, Simulation
from flowrl.simulation.env_files import with_absolute_paths
from flowrl.simulation.gl import NoOpenGLError, choose_backend
from flowrl.simulation.plugin import plugin_for
from flowrl.simulation.pool import EnvPool
from flowrl.simulation.settings import EnvConfig
from flowrl.simulation.wrappers import SuccessAtEnd
from flowrl.training.budget import Budget
from flowrl.training.preflight import check_fit, trained_image_size
from flowrl.training.run_folder import RunFolder
from flowrl.training.trainer import Trainer

_MAX_DEFAULT_WORKERS = 16
_STATE_COPIES = 2  # of the trained weights, in rl_state.pt


def _chosen(group: str, settings: object, *arguments: object) -> Any:
    return pkgutil.resolve_name(CHOICES[group][choice_of(group, settings)].build)(settings, *arguments)


def env_for[C: EnvConfig](env: C, policy: PolicyConfig, info: CheckpointInfo | None = None) -> C:
    """The env's settings, with absolute paths, and with what they leave to the checkpoint filled in."""

    def size() -> list[int]:
        known = info or CheckpointInfo.resolve(policy)
        return list(trained_image_size(known.config, known.training_data))

    return plugin_for(with_absolute_paths(env)).at_size(size)


def env_factory(env: EnvConfig, make_env: EnvFactory | None = None) -> EnvFactory:
    with contextlib.suppress(NoOpenGLError):  # once for all workers; an env that needs it says so itself
        choose_backend()
    if make_env is None:
        plugin = plugin_for(env)
        plugin.prepare()
        make_env = plugin.make
    return (lambda: SuccessAtEnd(make_env())) if env.success_at_end else make_env


def pool(env: EnvConfig, make_env: EnvFactory | None = None) -> EnvPool:
    workers = min(threads.cores(), _MAX_DEFAULT_WORKERS) if env.workers is None else env.workers
    return EnvPool(env_factory(env, make_env), env.batch, workers, env.timeout, env.max_restarts, plugin_for(env))


def adapter(policy: PolicyConfig, spec: EnvSpec, info: CheckpointInfo | None = None) -> Adapter:
    """Load a policy for this env, and refuse it if it does not fit."""
    threads.fit_to_cores(policy.threads)
    info = info or CheckpointInfo.resolve(policy)
    loaded = load_adapter_from(info.folder, info.config, policy, spec.cameras)
    check_fit(loaded, spec, policy.allow_small_images, info.training_data)
    loaded.checkpoint.training_data = info.training_data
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


def algorithm(config: TrainingConfig, loaded: Adapter, player: Player, folder: Path, stop: Stop = never) -> Algorithm:
    require(
        player.spec.has_potential or not getattr(config.reward, "shaping", 0),
        "reward.shaping needs an env with a potential() method. Set reward.shaping=0.",
    )
    lora = None
    if isinstance(config.algo, DistillationConfig):
        require(
            not isinstance(config.reward, EnvReward) or config.reward == EnvReward(),
            f"algo={choice_of('algo', config.algo)} learns from success alone. Remove reward.dense and reward.shaping.",
        )
        lora = _open_to_distillation(loaded, config.algo, config.seed)
    if isinstance(config.algo, OnlineConfig) and config.algo.bf16 and devices.has_fast_bf16(loaded.device):
        loaded.use_bf16_expert()
    setup = Setup(
        policy=flow(loaded, config.noise),
        player=player,
        reward=reward(config.reward),
        noise=config.noise,
        memory=memory_of_each_store(config),
        folder=folder,
        seed=config.seed,
        demonstrations=plugin_for(config.env).demonstrations(),
        lora=lora,
        stop=stop,
    )
    chosen: Algorithm = _chosen("algo", config.algo, setup)
    if config.demos.dataset:
        chosen.optimiser.terms.append(DemonstrationLoss(config.demos, setup))
    return chosen


def _open_to_distillation(loaded: Adapter, config: DistillationConfig, seed: int) -> LoRA | None:
    """Settle which of the policy's weights are trained."""
    lora = LoRA(loaded, config.lora_rank, seed, config.lora_layers) if config.lora_rank else None
    if config.train_backbone and not lora:
        loaded.unfreeze_backbone()
    return lora


def memory_of_each_store(config: TrainingConfig) -> MemoryConfig:
    """The algorithm, self-imitation, the demonstrations and the kept tasks each store observations."""
    others = (getattr(config.algo, "self_imitation", 0), config.demos.dataset, config.train.keep_tasks)
    return config.memory.divided(1 + sum(map(bool, others)))


def trainer(
    config: TrainingConfig,
    simulation: Simulation,
    folder: RunFolder,
    world: World | None = None,
    info: CheckpointInfo | None = None,
    stop: Stop = never,
) -> Trainer:
    for extra in {"trackio", "wandb"} & set(config.run.loggers):  # now, rather than after the first evaluation
        require_package(extra, extra)
    budget = Budget(simulation.spec, config.train.keep_tasks)
    player = training_player(simulation, config.reward, world)
    loaded = adapter(config.policy, simulation.spec, info)
    identity = identity_of(config, loaded)
    saved = folder.load_state(identity)  # a refusal comes before the demonstrations are encoded
    _note_the_env(loaded, simulation.spec)
    _require_room_for_checkpoints(config, loaded, folder)
    chosen = algorithm(config, loaded, player, folder.path, stop)
    if budget.kept and (saved["progress"]["iteration"] if saved else 0) < config.train.iterations:
        anchor = AnchorLoss(loaded, player, config.train.keep_weight, memory_of_each_store(config), folder.path)
        anchor.play(budget.seeds_to_keep(config.seed, config.train.keep_episodes), stop)
        chosen.optimiser.terms.append(anchor)
    loggers = [pkgutil.resolve_name(LOGGERS[name]) for name in config.run.loggers]
    return Trainer(chosen, loaded, player, folder, config, loggers, identity, saved)


def _require_room_for_checkpoints(config: TrainingConfig, loaded: Adapter, folder: RunFolder) -> None:
    weights = sum(weight.nbytes for weight in loaded.checkpoint.stored.values())
    each = weights + _STATE_COPIES * sum(weight.nbytes for weight in loaded.trained().values())
    to_come = max(1, min(config.run.keep + 1, config.train.iterations) + 1 - folder.checkpoints())
    require_disk(folder.path, to_come * each, "The checkpoints", "lower run.keep")


def _note_the_env(loaded: Adapter, spec: EnvSpec) -> None:
    """The run's checkpoints say what they were trained on, for a run that starts from them."""
    sizes = tuple((shape[0], shape[1]) for key, shape in spec.cameras.items() if key in loaded.config.image_features)
    joints = plain_joint_names(spec.joint_names)
    loaded.checkpoint.training_data = TrainingData(spec.fps, sizes, joints, spec.instructions)
