"""Measures a run's policy before and after training, and writes what the results show."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

from flowrl.adapters.base import Adapter
from flowrl.adapters.stock import StockPolicy
from flowrl.base import memory, seeds
from flowrl.base.rates import Change, clear_losses, paired_test, unpaired_test
from flowrl.evaluation.deployed import deployed_actor
from flowrl.evaluation.scoring import Evaluation, Score, evaluate
from flowrl.reports import summary
from flowrl.reports.plots import plot_tasks
from flowrl.reports.summary import Summary
from flowrl.rollout.actors import Actor, FlowActor
from flowrl.rollout.player import Player, Stop, never
from flowrl.training.progress import Progress
from flowrl.training.run_folder import RunFolder
from flowrl.training.settings import LoopConfig

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    final: Score  # as stock lerobot plays it
    change: Change | None = None  # from the baseline
    over_zero_noise: Change | None = None
    as_trained: Score | None = None  # if stock lerobot is less precise
    harmed: dict[str, Change] = field(default_factory=dict)  # the tasks and instructions that have clearly got worse

    @property
    def is_better(self) -> bool:
        return bool(self.change and self.change.is_gain() and not self.harmed)


class Evaluator:
    """It keeps what it has to remember in `progress`."""

    def __init__(
        self,
        player: Player,
        adapter: Adapter,
        folder: RunFolder,
        config: LoopConfig,
        progress: Progress,
        env_fingerprint: str | None,
    ) -> None:
        self._folder = folder
        self._has_new_baseline = False
        self._env_fingerprint = env_fingerprint
        self._player = player
        self._adapter = adapter
        self._config = config.eval
        self._deploy = config.deploy
        self._progress = progress
        self._own_n_action_steps = adapter.checkpoint.own_n_action_steps or adapter.executed
        self._as_trained = FlowActor.of(adapter)

    def renew_baseline(self) -> None:
        """A resumed run may have another env, other test episodes, or another deployment."""
        progress = self._progress
        if progress.env_fingerprint != self._env_fingerprint:
            log.warning("Warning: the env's code or files may have changed, so the baseline is measured again.")
            progress.forget_the_best()
        same_seed = progress.first_test_seed in (None, self._config.first_seed)
        same_count = progress.baseline and progress.baseline.episodes == self._config.episodes
        same_way = progress.env_fingerprint == self._env_fingerprint and progress.deploy == self._deploy
        if not (same_seed and same_count and same_way):
            self.measure_baseline(never)
            self._has_new_baseline = True

    def measure_baseline(self, stop: Stop) -> Score:
        """Of the checkpoint as the user has it. The adapter has to hold its weights."""
        progress = self._progress
        config = self._config
        stock = StockPolicy.of(self._adapter)
        stock.policy.config.n_action_steps = self._own_n_action_steps
        before = self._as_deployed(stock, stop)
        progress.baseline = before.summary()
        progress.baseline_outcomes = before.outcomes.tolist()
        progress.first_test_seed = config.first_seed
        progress.env_fingerprint = self._env_fingerprint
        progress.deploy = self._deploy
        progress.zero_noise = None
        log.info("Before training: %s", progress.baseline)
        if config.zero_noise:
            from_zero = deployed_actor(stock, self._adapter, self._deploy, zero_noise=True)
            played = self._play(from_zero, config.test_seeds, stop)
            progress.zero_noise = played.summary()
            progress.zero_noise_outcomes = played.outcomes.tolist()
            log.info("With zero noise, which needs no RL: %s", progress.zero_noise)
        return progress.baseline

    def play_held_out(self, episodes: int, videos: int, stop: Stop = never) -> Evaluation:
        return self._play(self._as_trained, seeds.VALIDATION[:episodes], stop, videos)

    def measure_result(self, stop: Stop) -> Outcome:
        progress = self._progress
        test_seeds = self._config.test_seeds
        assert progress.baseline is not None
        if not progress.iteration and self._own_n_action_steps == self._adapter.executed:
            return Outcome(progress.baseline)
        stock = StockPolicy(self._folder.last, self._adapter)
        after = self._as_deployed(stock, stop)
        zero_noise = progress.zero_noise
        differs = self._config.as_trained and stock.precision != "fp32"
        return Outcome(
            final=after.summary(),
            change=_change(after, progress.baseline, progress.baseline_outcomes),
            over_zero_noise=_change(after, zero_noise, progress.zero_noise_outcomes) if zero_noise else None,
            as_trained=self._play(self._as_trained, test_seeds, stop).summary() if differs else None,
            harmed=clear_losses(after.changes_from(progress.baseline_outcomes)),
        )

    def conclude(self, outcome: Outcome, advice: str | None, best_iteration: int) -> Summary:
        """Write the run's summary."""
        progress = self._progress
        baseline = progress.baseline
        assert baseline is not None
        result = Summary(
            baseline=baseline,
            zero_noise=progress.zero_noise,
            **vars(outcome),
            recommended="last" if outcome.is_better else "start",
            advice=advice,
            env_fingerprint=progress.env_fingerprint,
            iterations=progress.iteration,
            best_iteration=best_iteration,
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
        self._player.world.on_main(lambda: self._folder.write(summary.FILE, result.as_dict()))
        self._player.world.on_main(lambda: plot_tasks(self._folder.path, baseline, outcome.final))
        return result

    def saved_summary(self) -> Summary | None:
        """How a resumed run had ended, if that still holds."""
        if self._has_new_baseline or not (self._folder.path / summary.FILE).is_file():
            return None
        ended = Summary.read(self._folder.path)
        holds = ended.baseline == self._progress.baseline and ended.iterations == self._progress.iteration
        return ended if holds else None

    def _as_deployed(self, stock: StockPolicy, stop: Stop) -> Evaluation:
        actor = deployed_actor(stock, self._adapter, self._deploy)
        return self._play(actor, self._config.test_seeds, stop, hold_seconds=self._deploy.hold_seconds)

    def _play(
        self, actor: Actor, env_seeds: Sequence[int], stop: Stop, videos: int = 0, hold_seconds: float | None = None
    ) -> Evaluation:
        evaluation = evaluate(self._player, actor, env_seeds, videos, stop, hold_seconds)
        self._progress.evaluation_episodes += len(env_seeds)
        return evaluation


def _change(after: Evaluation, before: Score, outcomes: list[bool]) -> Change:
    """A migrated run may know only the totals."""
    return paired_test(after.outcomes, outcomes) if outcomes else unpaired_test(after.summary(), before)
