"""The training loop: collect, reward, update, log, save."""

import contextlib
import logging
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from flowrl import calibration, hardware, seeds
from flowrl.adapters.stock import StockPolicy
from flowrl.algorithms.learner import Learner
from flowrl.checkpoints.weights import read_weights
from flowrl.errors import require, require_within
from flowrl.evaluation import EvalConfig, evaluate
from flowrl.monitor import Monitor
from flowrl.noise import NoiseConfig
from flowrl.preflight import low_success_warning
from flowrl.rates import describe
from flowrl.rewards.config import LearnedReward
from flowrl.rewards.env import EnvReward, Reward
from flowrl.rewards.judge import verdict_metrics
from flowrl.rollout.collector import Collector, Interrupted
from flowrl.rollout.records import Rollout, Start
from flowrl.rollout.store import MemoryConfig, PrefixStore
from flowrl.run_folder import RunConfig, RunFolder

log = logging.getLogger(__name__)
_IN_HISTORY = ("train/success", "held_out/success", "time/iteration", "reward/")


@dataclass
class TrainConfig:
    iterations: int = 40
    episodes: int = 192  # per iteration, over all ranks
    max_faulty_iterations: int = 3  # in a row; one is faulty if it loses most of its episodes or optimiser steps

    def __post_init__(self) -> None:
        require_within(
            "train", self, iterations=(0, 1_000_000), episodes=(1, 100_000), max_faulty_iterations=(1, 1_000_000)
        )


@dataclass
class Settings:
    """The groups that the loop itself reads."""

    seed: int = 0
    train: TrainConfig = field(default_factory=TrainConfig)
    eval: EvalConfig = field(default_factory=EvalConfig)
    noise: NoiseConfig = field(default_factory=NoiseConfig)
    memory: MemoryConfig = field(default_factory=MemoryConfig)
    run: RunConfig = field(default_factory=RunConfig)


@dataclass
class Progress:
    """The loop's whole state. Every random draw comes from the seed and the iteration, so it holds no generator."""

    iteration: int = 0
    episodes: int = 0
    seconds: float = 0.0
    peak_memory_gb: float = 0.0
    noise_scale: float = 1.0
    best_iteration: int = 0
    best_success: float = 0.0
    faulty_streak: int = 0
    faults: dict[str, int] = field(default_factory=dict)
    baseline: dict[str, Any] = field(default_factory=dict)
    history: list[dict[str, float]] = field(default_factory=list)


class Trainer:
    """Continues from the folder's `last/`, if there is one.

    Args:
        identity: Anything that describes the model and the env. A run only resumes with an equal one.
    """

    def __init__(
        self,
        collector: Collector,
        learner: Learner,
        folder: RunFolder,
        settings: Settings,
        reward: Reward | None = None,
        identity: dict[str, Any] | None = None,
    ) -> None:
        self._collector, self._learner, self._folder, self._settings = collector, learner, folder, settings
        self._reward, self._identity = reward or EnvReward(), identity or {}
        self._policy, self._world = collector.policy, collector.world
        require(
            collector.judge or not isinstance(reward, LearnedReward),
            "A learned reward needs its verdicts. Build the Collector with judge=ModelJudge(reward).",
        )
        self.progress, self._saved = Progress(), -1
        self._restore()
        self._began = time.perf_counter() - self.progress.seconds

    def run(self, stop: Callable[[], bool] = bool) -> dict[str, Any]:
        """Train, and return the summary. Once `stop()` is true, save and raise `Interrupted`."""
        settings, progress = self._settings, self.progress
        if self._saved < 0:
            self._begin(stop)
        visible = self._folder.path if self._world.is_main else None
        with contextlib.closing(Monitor(visible, self._saved + 1, settings.train.iterations)) as monitor:
            if self._saved < 0:
                self._conclude({}, monitor)
            try:
                while progress.iteration < settings.train.iterations:
                    self._conclude(self.iterate(stop), monitor)
            except Interrupted:
                self._save()
                raise
        self._save()
        return self._finish(stop)

    def iterate(self, stop: Callable[[], bool] = bool) -> dict[str, float]:
        settings, progress, config = self._settings, self.progress, self._learner.config
        done = progress.iteration / max(settings.train.iterations, 1)
        self._policy.noise.scale.fill_(progress.noise_scale * settings.noise.final_scale**done)
        env_seeds = seeds.training_starts(
            settings.seed, progress.iteration, settings.train.episodes // config.group_size
        )
        starts = [Start(seed, member) for seed in env_seeds for member in range(config.group_size)]

        began = time.perf_counter()
        with contextlib.closing(PrefixStore(self._policy.adapter.device, settings.memory, self._folder.path)) as store:
            rollout = self._collector.collect(starts, store, stop)
            collected = time.perf_counter()
            rewards = self._reward(rollout.episodes, config.gamma)
            rng = np.random.default_rng([settings.seed, progress.iteration, 1])
            metrics = self._learner.update(rollout, rewards, rng, done)
            self._note_memory()
        ended = time.perf_counter()

        progress.iteration += 1
        progress.episodes += len(starts)
        self._count_faults(rollout, metrics)
        seconds = rollout.seconds | {
            "collect": collected - began,
            "update": ended - collected,
            "iteration": ended - began,
        }
        sigmas = zip(self._policy.noise.noisy_steps, self._policy.noise.sigma().mean(1).tolist(), strict=True)
        return (
            metrics
            | verdict_metrics(rollout.episodes, self._collector.pool.spec.knows_success)
            | {f"time/{phase}": value for phase, value in seconds.items()}
            | {f"sigma/step_{step}": sigma for step, sigma in sigmas}
            | {f"memory/prefixes_{tier}_gb": size / hardware.GB for tier, size in store.bytes.items()}
            | {
                "train/success": sum(episode.success for episode in rollout.episodes) / len(starts),
                "train/episode_length": float(np.mean([episode.steps for episode in rollout.episodes] or [0])),
                "train/return": float(np.mean([each.sum() for each in rewards] or [0])),
                "train/episodes": progress.episodes,
                "faults/episodes": len(rollout.faulty),
                "faults/worker_restarts": self._collector.pool.restarts,
            }
        )

    def _begin(self, stop: Callable[[], bool]) -> None:
        settings, progress = self._settings, self.progress
        progress.baseline = self._test(StockPolicy.of(self._policy.adapter), stop)
        log.info("Before training: %s", describe(progress.baseline))
        if warning := low_success_warning(progress.baseline["successes"] / progress.baseline["episodes"]):
            log.warning(warning)
        if settings.noise.calibrate and settings.train.iterations:
            count = settings.noise.calibration_episodes
            progress.noise_scale = calibration.calibrate(self._collector, seeds.VALIDATION[-count:], stop)
            progress.episodes += calibration.ROUNDS * count
            log.info("Calibration scales the noise by %.2f.", progress.noise_scale)

    def _conclude(self, metrics: dict[str, float], monitor: Monitor) -> None:
        """Validate, log and save, as far as each is due after this iteration."""
        settings, progress, films = self._settings, self.progress, []
        due = progress.iteration % settings.eval.every == 0 or progress.iteration == settings.train.iterations
        if due and settings.eval.validation_episodes:
            held_out = evaluate(
                self._collector, seeds.VALIDATION[: settings.eval.validation_episodes], settings.eval.videos
            )
            result, success, films = held_out.summary(), float(held_out.outcomes.mean()), held_out.films
            metrics |= {"held_out/success": success, "held_out/jerk": result["jerk"]}
            metrics |= {f"held_out_tasks/{task}": r["successes"] / r["episodes"] for task, r in result["tasks"].items()}
            if success >= progress.best_success:
                progress.best_success, progress.best_iteration = success, progress.iteration
        monitor.log(progress.iteration, metrics, films)
        kept = {name: value for name, value in metrics.items() if name.startswith(_IN_HISTORY)}
        seconds = time.perf_counter() - self._began
        progress.history.append(
            {"iteration": progress.iteration, "episodes": progress.episodes, "seconds": seconds} | kept
        )
        if progress.iteration % settings.run.save_every == 0 or progress.iteration == progress.best_iteration:
            self._save()

    def _finish(self, stop: Callable[[], bool]) -> dict[str, Any]:
        progress, final = self.progress, self.progress.baseline
        if progress.iteration:
            final = self._test(StockPolicy(self._folder.last, self._policy.adapter), stop)
        self._note_memory()
        summary = {
            "baseline": progress.baseline,
            "final": final,
            "iterations": progress.iteration,
            "best_iteration": self._best,
            "train_episodes": progress.episodes,
            "wall_seconds": time.perf_counter() - self._began,
            "peak_memory_gb": progress.peak_memory_gb,
            "peak_gpu_memory_gb": hardware.peak_gpu_gb(self._policy.adapter.device),
            "noise_scale": progress.noise_scale,
            "faults": progress.faults,
            "history": progress.history,
        }
        self._world.on_main(lambda: self._folder.write("summary.json", summary))
        return summary

    def _test(self, stock: StockPolicy, stop: Callable[[], bool]) -> dict[str, Any]:
        return evaluate(self._collector, self._settings.eval.test_seeds, stop=stop, stock=stock).summary()

    def _count_faults(self, rollout: Rollout, metrics: dict[str, float]) -> None:
        progress, skipped = self.progress, round(metrics.get("faults/skipped_steps", 0))
        faults = Counter(str(episode.fault) for episode in rollout.faulty)
        faults += {"A step was skipped for a NaN gradient or a wild probability ratio.": skipped}
        progress.faults = dict(Counter(progress.faults) + faults)
        faulty = len(rollout.faulty) > len(rollout.episodes) or skipped > metrics.get("update/steps", 0)
        progress.faulty_streak = progress.faulty_streak + 1 if faulty else 0
        listed = " ".join(f"{cause} ({count} times)" for cause, count in faults.items())
        if faults:
            log.warning("Iteration %d: %s", progress.iteration, listed)
        require(
            progress.faulty_streak < self._settings.train.max_faulty_iterations,
            f"Stopping, because {progress.faulty_streak} iterations in a row were mostly faulty. {listed}\nNone of it "
            "reached the weights. Mend the env, or for skipped steps lower algo.lr or raise the noise.",
        )

    def _note_memory(self) -> None:
        now = hardware.peak_ram_gb() + self._collector.pool.workers_ram_gb()
        self.progress.peak_memory_gb = max(self.progress.peak_memory_gb, now)

    @property
    def _best(self) -> int:
        """Without validation, the newest checkpoint counts as the best."""
        return self.progress.best_iteration if self._settings.eval.validation_episodes else self.progress.iteration

    def _save(self) -> None:
        progress = self.progress
        if self._saved != progress.iteration:
            progress.seconds = time.perf_counter() - self._began
            state = {"identity": self._identity, "progress": asdict(progress), "learner": self._learner.state_dict()}
            self._world.on_main(lambda: self._folder.save(progress.iteration, self._policy.adapter, state, self._best))
            self._saved = progress.iteration

    def _restore(self) -> None:
        state = self._folder.load_state()
        if state is None:
            return
        then, now = state["identity"], self._identity
        changed = [f"{key} was {then.get(key)!r}, now {now.get(key)!r}" for key in then if then[key] != now.get(key)]
        require(
            not changed,
            f"Cannot resume {self._folder.path}: {'; '.join(changed[:6])}. Use the settings in its config.yaml, or "
            f"start a new run with policy.path={self._folder.last}.",
        )
        self._policy.adapter.set_trained(read_weights(self._folder.last))
        self._learner.load_state_dict(state["learner"])
        self.progress = Progress(**state["progress"])
        self._saved = self.progress.iteration
        self._world.on_main(lambda: self._folder.settle(self._saved, self._best))
        log.info("Resuming after iteration %d.", self._saved)
