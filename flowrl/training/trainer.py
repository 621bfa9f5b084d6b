"""The training loop: collect, learn, log, save."""

import contextlib
import logging
import time
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from flowrl.adapters.base import Adapter
from flowrl.algorithms.base import Algorithm, Iteration
from flowrl.algorithms.holding import with_holds
from flowrl.base import seeds
from flowrl.base.errors import FlowRLError
from flowrl.base.files import require_disk
from flowrl.checkpoints.weights import read_weights
from flowrl.evaluation.scoring import Evaluation
from flowrl.reports.check import low_success_warning
from flowrl.reports.loggers import Logger, OpenLogger
from flowrl.reports.summary import Summary
from flowrl.reports.video import film_grid
from flowrl.rewards.verdicts import verdict_metrics
from flowrl.rollout.player import Interrupted, Player, Stop, never
from flowrl.rollout.records import Start
from flowrl.training import outlook
from flowrl.training.budget import Budget
from flowrl.training.costs import Costs
from flowrl.training.evaluator import Evaluator
from flowrl.training.progress import Progress
from flowrl.training.run_folder import Identity, RunFolder
from flowrl.training.settings import LoopConfig
from flowrl.training.validation import Validation

log = logging.getLogger(__name__)


class Trainer:
    """
    Args:
        adapter: The starting policy, which `algorithm` trains.
        saved: The state of the folder's `last/`, from which to go on.
    """

    def __init__(
        self,
        algorithm: Algorithm,
        adapter: Adapter,
        player: Player,
        folder: RunFolder,
        config: LoopConfig,
        loggers: Sequence[OpenLogger],
        identity: Identity,
        saved: dict[str, Any] | None,
    ) -> None:
        self._algorithm = algorithm
        self._adapter = adapter
        self._player = player
        self._world = player.world
        self._folder = folder
        self._config = config
        self._identity = identity
        self._open_loggers = loggers if player.world.is_main else ()
        self._budget = Budget(player.spec, config.train.keep_tasks)
        self.progress = progress = TypeAdapter(Progress).validate_python(saved["progress"]) if saved else Progress()
        self._costs = Costs(player, adapter, progress)
        self._evaluator = Evaluator(player, adapter, folder, config, progress, identity.env_fingerprint)
        self._validation = None
        if config.eval.validation_episodes:
            self._validation = Validation(self._evaluator, algorithm, adapter, folder, config, progress)
        self._last_saved: int | None = None  # the iteration
        self._has_advised = False
        if saved:
            self._resume(saved["learner"])

    def run(self, stop: Stop = never) -> Summary:
        """Once `stop()` is true, this saves and raises `Interrupted`."""
        progress = self.progress
        iterations = self._config.train.iterations
        is_new = self._last_saved is None
        if is_new:
            self._begin(stop)
        elif progress.iteration >= iterations and (summary := self._evaluator.saved_summary()):
            return summary

        pending = {} if is_new else progress.unlogged  # the metrics of an iteration that has yet to be logged
        first_step = progress.iteration + 1 if pending is None else progress.iteration
        with contextlib.ExitStack() as stack:
            steps = range(first_step, iterations + 1)
            loggers = [
                stack.enter_context(contextlib.closing(new(self._folder.path, steps))) for new in self._open_loggers
            ]
            try:
                if pending is not None:
                    self._log_and_save(pending, loggers, stop)
                    self._settle()
                while progress.iteration < iterations and not self._is_solved():
                    self._log_and_save(self.iterate(stop), loggers, stop)
                    self._require_a_future()
            except Interrupted:
                self._save()
                raise
        self._save()
        outcome = self._evaluator.measure_result(stop)
        advice = outlook.solved(progress, self._write_video()) if self._is_solved() else self._algorithm.advice()
        self._costs.note_time_and_memory()
        return self._evaluator.conclude(outcome, advice, self._best)

    def _begin(self, stop: Stop) -> None:
        baseline = self._evaluator.measure_baseline(stop)
        if self._algorithm.needs_successes and (warning := low_success_warning(baseline.share)):
            log.warning(warning)
        if self._config.train.iterations:
            with self._costs.counting():
                self._algorithm.prepare(stop)
                self._algorithm.warm_start(stop)
            self.progress.noise_scale = self._algorithm.noise_scale

    def iterate(self, stop: Stop = never) -> dict[str, float]:
        config = self._config
        progress = self.progress
        algorithm = self._algorithm
        iteration = Iteration(
            number=progress.iteration,
            share_done=progress.iteration / max(config.train.iterations, 1),
            rng=np.random.default_rng([config.seed, progress.iteration, 1]),
            step_scale=0.5 ** len(progress.fallbacks),
            is_last=progress.iteration + 1 == config.train.iterations,
            stop=stop,
        )
        env_seeds = seeds.training_starts(config.seed, iteration.number, config.train.episodes // algorithm.group_size)
        env_seeds = self._budget.assign(env_seeds, progress.history, np.random.default_rng(env_seeds))
        starts = [Start(seed, member) for seed in env_seeds for member in range(algorithm.group_size)]
        starts = with_holds(starts, config.deploy.hold_seconds, self._adapter, self._player.spec)

        with self._costs.counting():
            began = time.perf_counter()
            rollout = algorithm.collect(starts, iteration, stop)
            collected = time.perf_counter()
            metrics = algorithm.learn(rollout, iteration)
            ended = time.perf_counter()
        progress.iteration += 1
        progress.count_faults(rollout, metrics, config.train.max_faulty_iterations)

        seconds = rollout.seconds | {
            "collect": collected - began,
            "update": ended - collected,
            "iteration": ended - began,
        }
        metrics |= {f"time/{phase}": value for phase, value in seconds.items()}
        metrics |= verdict_metrics(rollout.episodes, self._player.spec.knows_success)
        metrics |= Evaluation(rollout.episodes + rollout.faulty, self._player.spec.fps).metrics_by_task("train")
        return metrics | {
            "train/success": rollout.success,
            "train/episode_length": float(np.mean([episode.steps for episode in rollout.episodes] or [0])),
            "train/episodes": progress.episodes,
            "train/physics_episodes": progress.physics_episodes,
            "faults/episodes": len(rollout.faulty),
            "faults/worker_restarts": self._player.simulation.restarts,
        }

    def _log_and_save(self, metrics: dict[str, float], loggers: Sequence[Logger], stop: Stop) -> None:
        progress = self.progress
        if self._validation and self._validation.is_due():
            progress.unlogged = {name: float(value) for name, value in metrics.items()}
            metrics |= self._validation.run(loggers, stop)
        progress.unlogged = None
        for term in self._algorithm.optimiser.terms:
            metrics |= term.metrics()
        for logger in loggers:
            logger.add_scalars(progress.iteration, metrics)
        if not self._has_advised and (advice := self._algorithm.advice()):
            self._has_advised = True
            log.warning(advice)
        self._costs.note_time_and_memory()
        progress.remember(metrics)
        if progress.iteration % self._config.run.save_every == 0 or progress.iteration == progress.best_iteration:
            self._save()

    def _is_solved(self) -> bool:
        return self._config.train.stop_early and outlook.is_solved(self.progress)

    def _require_a_future(self) -> None:
        """Stop, with everything saved, if the rest of the run would be in vain or would fill the disk."""
        progress = self.progress
        remaining = self._config.train.iterations - progress.iteration
        if not remaining:
            return
        try:
            if self._config.train.stop_early and outlook.is_hopeless(progress):
                has_teacher = not self._algorithm.needs_successes
                raise FlowRLError(outlook.hopeless(progress, self._write_video(), has_teacher))
            needed = sum(self._world.gather([self._algorithm.bytes_to_come(remaining)]))
            remedy = "lower train.iterations, and then resume. For a new run, lower algo.keep_iterations"
            self._world.on_main(lambda: require_disk(self._folder.path, needed, "The observations to come", remedy))
        except FlowRLError:
            self._save()
            raise

    def _write_video(self) -> str:
        file = self._folder.path / outlook.VIDEO
        video = film_grid([[("", episode)] for episode in self._evaluator.play_held_out(2, videos=2).films])
        self._world.on_main(lambda: file.write_bytes(video))
        return str(file)

    @property
    def _best(self) -> int:
        """Without validation, the newest checkpoint counts as the best."""
        return self.progress.best_iteration if self._validation else self.progress.iteration

    def _save(self) -> None:
        progress = self.progress
        if self._last_saved != progress.iteration:
            state = {
                "identity": dict(self._identity.facts),
                "progress": asdict(progress),
                "learner": self._algorithm.state_dict(),
            }
            self._world.on_main(lambda: self._folder.save(progress.iteration, self._adapter, state, self._best))
            self._algorithm.saved()
            self._last_saved = progress.iteration

    def _settle(self) -> None:
        self._world.on_main(lambda: self._folder.settle(self.progress.iteration, self._best))

    def _resume(self, algorithm_state: dict[str, Any]) -> None:
        progress = self.progress
        self._evaluator.renew_baseline()  # while the adapter holds the starting policy
        if not self._folder.has(progress.best_iteration):  # it was pruned while validation was off
            progress.forget_the_best()
        self._adapter.set_trained(read_weights(self._folder.last))
        self._algorithm.load_state_dict(algorithm_state)
        self._algorithm.noise_scale = progress.noise_scale
        self._last_saved = progress.iteration
        self._settle()
        log.info("Resuming after iteration %d.", progress.iteration)
