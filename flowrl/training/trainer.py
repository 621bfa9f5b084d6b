"""The training loop: collect, learn, validate, log, save."""

import contextlib
import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace

import numpy as np
from pydantic import TypeAdapter

from flowrl.adapters.base import Adapter
from flowrl.adapters.stock import StockPolicy
from flowrl.algorithms.anchor import AnchorLoss
from flowrl.algorithms.base import Algorithm, Iteration
from flowrl.base import memory, seeds
from flowrl.base.errors import FlowRLError
from flowrl.base.files import require_disk
from flowrl.checkpoints.weights import read_weights
from flowrl.evaluation.scoring import Evaluation
from flowrl.reports import summary
from flowrl.reports.check import low_success_warning
from flowrl.reports.loggers import Logger, OpenLogger
from flowrl.reports.plots import plot_tasks
from flowrl.reports.summary import Summary
from flowrl.reports.video import film_grid
from flowrl.rewards.verdicts import verdict_metrics
from flowrl.rollout.player import Interrupted, Player, Stop, never
from flowrl.rollout.records import Start
from flowrl.training import outlook
from flowrl.training.budget import Budget
from flowrl.training.evaluator import Evaluator, Outcome
from flowrl.training.progress import Progress
from flowrl.training.run_folder import Identity, RunFolder
from flowrl.training.settings import LoopConfig

log = logging.getLogger(__name__)


class Trainer:
    """Continues from the folder's `last/`, if there is one.

    Args:
        adapter: The starting policy, which `algorithm` trains.
        identity: Anything that describes the model and the env. A run only resumes with an equal one.
        stop: For the episodes that are played while this is built.
    """

    def __init__(
        self,
        algorithm: Algorithm,
        adapter: Adapter,
        player: Player,
        folder: RunFolder,
        config: LoopConfig,
        loggers: Sequence[OpenLogger] = (),
        identity: Identity | Mapping[str, object] | None = None,
        stop: Stop = never,
    ) -> None:
        self._algorithm = algorithm
        self._adapter = adapter
        self._player = player
        self._world = player.world
        self._folder = folder
        self._config = config
        self._identity = identity if isinstance(identity, Identity) else Identity(identity or {})
        self._open_loggers = loggers if player.world.is_main else ()
        self._budget = Budget(player.spec, config.train.keep_tasks)
        state = folder.load_state(self._identity)
        self.progress = TypeAdapter(Progress).validate_python(state["progress"]) if state else Progress()
        self.progress.backbone_passes += sum(self._world.gather([adapter.passes.count]))  # for demonstrations
        self._evaluator = Evaluator(player, adapter, config.eval, self.progress, self._identity.env_fingerprint)
        self._began = time.perf_counter() - self.progress.seconds
        self._saved = -1  # the iteration of the last checkpoint
        self._advised = False
        self._concluded: Summary | None = None  # how a run that is resumed had ended
        if self._budget.kept and self.progress.iteration < config.train.iterations:
            self._anchor_the_kept_tasks(stop)
        if state:
            self._resume(state["learner"])

    def _anchor_the_kept_tasks(self, stop: Stop) -> None:
        config = self._config
        anchor = AnchorLoss(
            self._adapter, self._player, config.train.keep_weight, config.memory.halved(), self._folder.path
        )
        with self._counting_episodes():
            anchor.play(self._budget.seeds_to_keep(config.seed, config.train.keep_episodes), stop)
        self._algorithm.optimiser.terms.append(anchor)

    def run(self, stop: Stop = never) -> Summary:
        """Once `stop()` is true, this saves and raises `Interrupted`."""
        iterations = self._config.train.iterations
        fresh = self._saved < 0
        if self._concluded and self._concluded.iterations == self.progress.iteration >= iterations:
            return self._concluded
        if fresh:
            baseline = self._evaluator.measure_baseline(stop)
            if self._algorithm.needs_successes and (warning := low_success_warning(baseline.share)):
                log.warning(warning)
        if fresh and iterations:
            with self._counting_episodes():
                self._algorithm.prepare(stop)
                self._algorithm.warm_start(stop)
        with contextlib.ExitStack() as stack:
            unlogged = {} if fresh else self.progress.unlogged
            steps = range(self.progress.iteration + (unlogged is None), iterations + 1)
            loggers = [
                stack.enter_context(contextlib.closing(new(self._folder.path, steps))) for new in self._open_loggers
            ]
            try:
                if unlogged is not None:
                    self._conclude(unlogged, loggers, stop)
                    self._world.on_main(lambda: self._folder.settle(self._saved, self._best))
                while self.progress.iteration < iterations and not self._is_solved():
                    self._conclude(self.iterate(stop), loggers, stop)
                    self._require_a_future()
            except Interrupted:
                self._save()
                raise
        self._save()
        return self._finish(stop)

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
        video = self._evaluator.video()
        self._world.on_main(lambda: file.write_bytes(video))
        return str(file)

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

        with self._counting_episodes():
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
        metrics |= _by_task("train", Evaluation(rollout.episodes + rollout.faulty, self._player.spec.fps))
        return metrics | {
            "train/success": rollout.success,
            "train/episode_length": float(np.mean([episode.steps for episode in rollout.episodes] or [0])),
            "train/episodes": progress.episodes,
            "train/physics_episodes": progress.physics_episodes,
            "faults/episodes": len(rollout.faulty),
            "faults/worker_restarts": self._player.simulation.restarts,
        }

    def _conclude(self, metrics: dict[str, float], loggers: Sequence[Logger], stop: Stop) -> None:
        """Validate, log and save, as far as each is due after this iteration."""
        config = self._config
        progress = self.progress
        due = progress.iteration % config.eval.every == 0 or progress.iteration == config.train.iterations
        if due and config.eval.validation_episodes:
            progress.unlogged = {name: float(value) for name, value in metrics.items()}
            metrics |= self._validate(loggers, stop)
        progress.unlogged = None
        for term in self._algorithm.optimiser.terms:
            metrics |= term.metrics()
        for logger in loggers:
            logger.add_scalars(progress.iteration, metrics)
        if not self._advised and (advice := self._algorithm.advice()):
            self._advised = True
            log.warning(advice)
        self._note_cost()
        progress.remember(metrics)
        if progress.iteration % config.run.save_every == 0 or progress.iteration == progress.best_iteration:
            self._save()

    def _validate(self, loggers: Sequence[Logger], stop: Stop) -> dict[str, float]:
        progress = self.progress
        held_out, dropped = self._evaluator.validate(stop)
        score = held_out.summary()
        if held_out.films and loggers:
            gif = film_grid([[("", episode)] for episode in held_out.films])
            for logger in loggers:
                logger.add_gif(progress.iteration, "held_out/video", gif)
        if dropped:
            message = "Validation success fell %s. Going back to iteration %d, with half the step size."
            log.warning(message, dropped, progress.best_iteration)
            self._adapter.set_trained(read_weights(self._folder.best))
            self._algorithm.restore(self._folder.read_state(self._folder.best)["learner"])
            progress.fallbacks.append(progress.iteration)
        by_task = _by_task("held_out", held_out)
        return {
            "held_out/success": score.share,
            "held_out/jerk": score.jerk,
            "held_out/fell_back": bool(dropped),
        } | by_task

    def _finish(self, stop: Stop) -> Summary:
        progress = self.progress
        baseline = self.progress.baseline
        assert baseline is not None
        outcome = Outcome(baseline)
        if progress.iteration:
            outcome = self._evaluator.measure_result(StockPolicy(self._folder.last, self._adapter), stop)
        advice = outlook.solved(progress, self._write_video()) if self._is_solved() else self._algorithm.advice()
        self._note_cost()
        result = Summary(
            baseline=baseline,
            zero_noise=progress.zero_noise,
            **vars(outcome),
            recommended="last" if outcome.is_better else "start",
            advice=advice,
            env_fingerprint=progress.env_fingerprint,
            iterations=progress.iteration,
            best_iteration=self._best,
            fallbacks=progress.fallbacks,
            train_episodes=progress.episodes,
            physics_episodes=progress.physics_episodes,
            physics_seconds=progress.physics_seconds,
            backbone_passes=progress.backbone_passes,
            evaluation_episodes=progress.evaluation_episodes,
            wall_seconds=progress.seconds,
            peak_memory_gb=progress.peak_memory_gb,
            peak_gpu_memory_gb=memory.peak_gpu_gb(self._adapter.device),
            noise_scale=progress.noise_scale,
            faults=progress.faults,
            history=progress.history,
        )
        self._world.on_main(lambda: self._folder.write(summary.FILE, result.as_dict()))
        self._world.on_main(lambda: plot_tasks(self._folder.path, baseline, outcome.final))
        return result

    @contextlib.contextmanager
    def _counting_episodes(self) -> Iterator[None]:
        """Whatever an algorithm plays is counted here, so none has to be trusted to."""
        progress = self.progress
        tally = self._player.tally
        before = replace(tally)
        passes = self._adapter.passes.count
        yield
        progress.backbone_passes += sum(self._world.gather([self._adapter.passes.count - passes]))
        progress.episodes += tally.rendered - before.rendered
        progress.physics_episodes += tally.physics_only - before.physics_only
        progress.physics_seconds += tally.physics_seconds - before.physics_seconds
        progress.noise_scale = self._algorithm.noise_scale

    def _note_cost(self) -> None:
        ram = memory.peak_ram_gb() + self._player.simulation.workers_ram_gb()
        self.progress.peak_memory_gb = max(self.progress.peak_memory_gb, ram)
        self.progress.seconds = time.perf_counter() - self._began

    @property
    def _best(self) -> int:
        """Without validation, the newest checkpoint counts as the best."""
        return self.progress.best_iteration if self._config.eval.validation_episodes else self.progress.iteration

    def _save(self) -> None:
        progress = self.progress
        if self._saved != progress.iteration:
            state = {
                "identity": dict(self._identity.facts),
                "progress": asdict(progress),
                "learner": self._algorithm.state_dict(),
            }
            self._world.on_main(lambda: self._folder.save(progress.iteration, self._adapter, state, self._best))
            self._algorithm.saved()
            self._saved = progress.iteration

    def _resume(self, algorithm_state: dict) -> None:
        if self.progress.env_fingerprint != self._identity.env_fingerprint:
            log.warning("Warning: the env's code or files may have changed, so the baseline is measured again.")
            self.progress.forget_the_best()
        if not self._evaluator.has_baseline:
            self._evaluator.measure_baseline(never)
        elif (self._folder.path / summary.FILE).is_file():
            concluded = Summary.read(self._folder.path)
            is_on_these_starts = concluded.baseline == self.progress.baseline
            self._concluded = concluded if is_on_these_starts else None
        if not self._folder.has(self.progress.best_iteration):  # it was pruned while validation was off
            self.progress.forget_the_best()
        self._adapter.set_trained(read_weights(self._folder.last))
        self._algorithm.load_state_dict(algorithm_state)
        self._algorithm.noise_scale = self.progress.noise_scale
        self._saved = self.progress.iteration
        self._world.on_main(lambda: self._folder.settle(self._saved, self._best))
        log.info("Resuming after iteration %d.", self._saved)


def _by_task(split: str, played: Evaluation) -> dict[str, float]:
    groups = {"tasks": played.tasks, "instructions": played.instructions}
    outcomes = played.outcomes
    return {
        f"{split}_{kind}/{name}": float(outcomes[rows].mean())
        for kind, group in groups.items()
        for name, rows in group.items()
    }
