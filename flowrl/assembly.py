"""From settings to built objects."""

import contextlib
import json
import os
import shlex
from collections.abc import Iterator
from pathlib import Path

import torch

from flowrl.adapters.loading import PolicyConfig, load_adapter
from flowrl.algorithms.learner import Learner
from flowrl.checkpoints.cameras import is_placeholder
from flowrl.checkpoints.checkpoint import read_config
from flowrl.checkpoints.locate import locate
from flowrl.config import TrainingConfig
from flowrl.distributed import World
from flowrl.env_config import EnvConfig, LeRobotConfig
from flowrl.errors import require
from flowrl.evaluation import EvalConfig
from flowrl.noise import NoiseConfig
from flowrl.policy import FlowRL
from flowrl.preflight import check_fit
from flowrl.rewards.config import LearnedReward
from flowrl.rewards.env import Reward
from flowrl.rewards.judge import ModelJudge
from flowrl.rollout.collector import Collector
from flowrl.rollout.pool import EnvPool
from flowrl.rollout.records import Judge


@contextlib.contextmanager
def open_envs(env: EnvConfig, policy: PolicyConfig) -> Iterator[EnvPool]:
    if policy.threads:
        torch.set_num_threads(policy.threads)
    cameras = read_config(locate(policy.path, policy.revision), warn=False).image_features
    env.follow([feature.shape[1:] for key, feature in cameras.items() if not is_placeholder(key)])
    with env.open_pool() as pool:
        yield pool


def make_judge(reward: Reward) -> Judge | None:
    return ModelJudge(reward) if isinstance(reward, LearnedReward) else None


def judge_for_evaluation(reward: Reward | None, pool: EnvPool) -> Judge | None:
    """An evaluation takes the env's word, and loads a reward model only if there is none."""
    return None if pool.spec.knows_success or reward is None else make_judge(reward)


def make_collector(
    policy: PolicyConfig, noise: NoiseConfig, pool: EnvPool, world: World | None = None, judge: Judge | None = None
) -> Collector:
    """Load a policy for these envs, and refuse it if it does not fit them."""
    adapter = load_adapter(policy, pool.spec.cameras)
    check_fit(adapter, pool.spec, policy.allow_small_images)
    return Collector(
        FlowRL(adapter, noise.build(adapter.steps, adapter.executed, adapter.action_size)), pool, world, judge
    )


def make_learner(config: TrainingConfig, collector: Collector) -> Learner:
    require(
        collector.pool.spec.has_potential or not getattr(config.reward, "shaping", 0),
        "reward.shaping needs an env with a potential() method. Set reward.shaping=0.",
    )
    return Learner(
        collector.policy, config.algo, config.noise.train_steps, config.memory.micro_batch_gb, collector.world
    )


def lerobot_eval_command(checkpoint: Path, env: EnvConfig, evaluation: EvalConfig) -> str:
    """The stock command that evaluates `checkpoint` in this env, quoted for a POSIX shell."""
    options: dict[str, object] = {"policy.path": str(checkpoint)} | {
        f"env.{key}": value for key, value in env.lerobot_options().items()
    }
    options |= {"eval.n_episodes": evaluation.episodes, "eval.batch_size": min(evaluation.episodes, env.batch, 10)}
    options |= {"seed": evaluation.first_seed}
    backend = None
    if isinstance(env, LeRobotConfig):
        options |= {"eval.max_episode_steps": env.max_steps}
        backend = os.environ.get("MUJOCO_GL")  # lerobot's own simulators do not look for one
    flags = [f"--{key}={_as_draccus_reads(value)}" for key, value in options.items() if value is not None]
    return (f"MUJOCO_GL={shlex.quote(backend)} " if backend else "") + shlex.join(["lerobot-eval", *flags])


def _as_draccus_reads(value: object) -> str:
    """lerobot parses each value as YAML, so text with a colon or a quote in it has to be a quoted string."""
    plain = isinstance(value, str) and (value.startswith("/") or value.replace("_", "").replace(".", "").isidentifier())
    return str(value) if plain else json.dumps(value, ensure_ascii=False)
