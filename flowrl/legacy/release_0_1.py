"""The names of release 0.1 whose form has changed since, in terms of today's parts."""

import functools
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from pydantic import TypeAdapter

from flowrl.adapters.stock import StockPolicy
from flowrl.algorithms import grpo, ppo
from flowrl.algorithms.base import Setup
from flowrl.algorithms.calibration import NOISE_SCALES, tolerated_scale
from flowrl.algorithms.policy_gradient import learner as updates
from flowrl.algorithms.policy_gradient.algorithm import PolicyGradient
from flowrl.algorithms.policy_gradient.settings import PolicyGradientConfig
from flowrl.base.errors import require
from flowrl.base.rates import Rate
from flowrl.base.threads import limited
from flowrl.config import build
from flowrl.config.choices import LOGGERS
from flowrl.envs import TASKS, lerobot_configs
from flowrl.envs.so101.env import SO101Env
from flowrl.evaluation import scoring
from flowrl.evaluation.separation import Separation
from flowrl.policy.flow import FlowRL
from flowrl.policy.noise import reinflow, sde, smooth
from flowrl.reports import comparison, lerobot_command, tensorboard
from flowrl.reports.summary import Summary
from flowrl.reports.video import film_grid
from flowrl.rewards import settings as rewards
from flowrl.rewards import verdicts
from flowrl.rewards.models.choices import model_identity
from flowrl.rollout.actors import Explorer, FlowActor, RecordingExplorer, StockActor
from flowrl.rollout.player import Player, Stop, never
from flowrl.rollout.records import Rollout, Start
from flowrl.rollout.store import Store
from flowrl.simulation import settings as envs
from flowrl.training import settings, trainer


def _acting(kind: type, **methods: Any) -> type:
    """Settings used to build their own objects."""
    return type(kind.__name__, (kind,), methods | {"__module__": __name__})


SmoothConfig, ReinFlowConfig, SDEConfig = (
    _acting(kind, build=build.noise) for kind in (smooth.SmoothConfig, reinflow.ReinFlowConfig, sde.SDEConfig)
)
EnvReward, ClassifierReward, RobometerReward, TOPReward, CustomReward = (
    _acting(kind, build=build.scorer, identity=model_identity, __call__=lambda self, *a: build.reward(self)(*a))
    for kind in (
        rewards.EnvReward,
        rewards.ClassifierReward,
        rewards.RobometerReward,
        rewards.TOPReward,
        rewards.CustomReward,
    )
)
SO101Config, GymConfig, LeRobotConfig = (
    _acting(kind, open_pool=build.pool, factory=lambda self: build.recipe(self).make_env)
    for kind in (envs.SO101Config, envs.GymConfig, envs.LeRobotConfig)
)
SO101Pick, SO101PickColor, SO101Place = (
    type(name, (SO101Env,), {"__init__": functools.partialmethod(SO101Env.__init__, spec.kwargs["task"])})
    for name in ("SO101Pick", "SO101PickColor", "SO101Place")
    for spec in [gymnasium.spec(f"flowrl/{name}-v0")]
)
CUBE_AREA = np.array([[0.17, -0.08], [0.26, 0.08]])
BOWL_AREA = np.array([[0.12, 0.15], [0.18, 0.18]])
CUBE_YAW = 0.3
LIFT = 0.05
CUBE_GAP = 0.07
SO101_TASKS = {name: gym_name.removesuffix("-v0") for name, gym_name in list(TASKS.items())[:3]}
SO101PickConfig, SO101PickColorConfig, SO101PlaceConfig = (vars(lerobot_configs)[name] for name in SO101_TASKS)
AlgoConfig = PolicyGradientConfig
EvalConfig = scoring.ScoringConfig
Reward = rewards.RewardConfig
Settings = settings.LoopConfig
TrainConfig = settings.BudgetConfig
PrefixStore = Store
Results = dict
threads = limited
make_judge = build.judge


def _typed(kind: type, result: Any) -> Any:
    """Results used to be dicts."""
    return TypeAdapter(kind).validate_python(result) if isinstance(result, dict) else result


def describe(result: Any) -> str:
    return str(_typed(scoring.Score if isinstance(result, dict) and "jerk" in result else Rate, result))


def describe_separation(report: Any) -> str:
    return str(_typed(Separation, report))


def summarise(runs: dict[int, Any]) -> comparison.Recipe:
    return comparison.summarise({seed: _typed(Summary, run) for seed, run in runs.items()})


class GraphedSampler:
    """`FlowRL` now holds its graphs itself."""

    def __init__(self, policy: FlowRL) -> None:
        self.policy = policy

    @property
    def enabled(self) -> bool:
        return bool(self.policy.graphs and self.policy.graphs.enabled)

    def __call__(self, prefix: Any, latent: Any, eps: Any) -> Any:
        return self.policy.sample(prefix, latent, eps)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.policy, name)


class ModelJudge(verdicts.ModelJudge):
    def __init__(self, config: rewards.LearnedReward) -> None:
        super().__init__(config, build.scorer(config))


class Learner(updates.Learner):
    def __init__(self, policy: FlowRL, config: Any, *arguments: Any, **options: Any) -> None:
        if hasattr(config, "build"):  # a user's own algorithm
            estimator = config.build()
        else:
            is_grpo = isinstance(config, grpo.GRPOConfig)
            estimator = grpo.GroupEstimator(config.gamma) if is_grpo else ppo.CriticEstimator(config)
        super().__init__(policy, config, estimator, *arguments, **options)


class Collector(Player):
    def __init__(self, policy: FlowRL, pool: Any, world: Any = None, judge: Any = None) -> None:
        super().__init__(pool, world, judge)
        self.policy = policy
        self.pool = pool
        self.sampler = GraphedSampler(policy)

    def actor(self, stock: StockPolicy | None) -> FlowActor | StockActor:
        return StockActor(stock, self.policy.adapter) if stock else FlowActor(self.policy)

    def collect(self, starts: Sequence[Start], prefixes: Any = None, stop: Stop = never, stock: Any = None) -> Rollout:
        if prefixes is None:
            return self.play(self.actor(stock), starts, stop)
        explorer = RecordingExplorer(self.policy, prefixes)
        return explorer.recorded(self.play(explorer, starts, stop, rewarded=True))


class Trainer(trainer.Trainer):
    def __init__(
        self,
        collector: Collector,
        learner: Learner,
        folder: Any,
        settings: Any,
        reward: Any = None,
        identity: Any = None,
    ) -> None:
        require(
            collector.judge or not isinstance(reward, rewards.LearnedReward),
            "A learned reward needs its verdicts. Build the Collector with judge=ModelJudge(reward).",
        )
        collector.dense = getattr(reward, "dense", False)
        reward = reward if callable(reward) else build.reward(reward or rewards.EnvReward())
        setup = Setup(collector.policy, collector, reward, settings.noise, settings.memory, folder.path, settings.seed)
        algorithm = PolicyGradient(learner, setup)
        opened = [LOGGERS[name] for name in settings.run.loggers]
        super().__init__(algorithm, collector.policy.adapter, collector, folder, settings, opened, identity)

    def run(self, stop: Stop = never) -> Any:
        return asdict(super().run(stop))


def evaluate(collector: Collector, env_seeds: Any, videos: int = 0, stop: Stop = never, stock: Any = None) -> Any:
    return scoring.evaluate(collector, collector.actor(stock), env_seeds, videos, stop)


def noisy_success(collector: Collector, env_seeds: Sequence[int], stop: Stop = never) -> float:
    return collector.play(Explorer(collector.policy), list(map(Start, env_seeds)), stop).success


def calibrate(collector: Collector, env_seeds: Sequence[int], stop: Stop = never) -> float:
    def success_at(scale: float) -> float:
        collector.policy.noise.scale.fill_(scale)
        return noisy_success(collector, env_seeds, stop)

    return tolerated_scale(np.mean(evaluate(collector, env_seeds, stop=stop).outcomes), success_at, *NOISE_SCALES)


def open_envs(env: envs.EnvConfig, policy: Any) -> Any:
    return build.pool(build.env_for(env, policy))


def judge_for_evaluation(reward: Any, pool: Any) -> Any:
    return build.evaluation_player(pool, reward).judge


def make_collector(policy: Any, noise: Any, pool: Any, world: Any = None, judge: Any = None) -> Collector:
    return Collector(build.flow(build.adapter(policy, pool.spec), noise), pool, world, judge)


def make_learner(config: Any, collector: Collector) -> Learner:
    return Learner(
        collector.policy, config.algo, config.noise.train_steps, config.memory.micro_batch_gb, collector.world
    )


def lerobot_eval_command(checkpoint: Path, env: envs.EnvConfig, evaluation: scoring.ScoringConfig) -> str:
    return lerobot_command.lerobot_eval_command(checkpoint, build.recipe(env), env.batch, evaluation)


def EventFile(folder: Path, first: int) -> tensorboard.TensorBoard:
    return tensorboard.TensorBoard(folder, range(first, first))


class Monitor:
    def __init__(self, folder: Path | None, first: int, iterations: int) -> None:
        self._loggers = [new(folder, range(first, iterations + 1)) for new in LOGGERS.values()] if folder else []

    def log(self, iteration: int, metrics: Any, films: Sequence[Any] = ()) -> None:
        for logger in self._loggers:
            logger.add_scalars(iteration, metrics)
            if films:
                logger.add_gif(iteration, "held_out/video", film_grid([[("", episode)] for episode in films]))

    def close(self) -> None:
        for logger in self._loggers:
            logger.close()
