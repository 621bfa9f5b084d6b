"""Measures a run's policy before, during and after training, and decides what the results show."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

from flowrl.adapters.base import Adapter
from flowrl.adapters.stock import StockPolicy
from flowrl.base import seeds
from flowrl.base.rates import Change, clear_losses, paired_test, unpaired_test
from flowrl.evaluation.scoring import Evaluation, Score, ScoringConfig, evaluate
from flowrl.reports.video import film_grid
from flowrl.rollout.actors import Actor, FlowActor, StockActor
from flowrl.rollout.player import Player, Stop, never
from flowrl.training.progress import Progress

log = logging.getLogger(__name__)
_CLEAR_DROP = 0.02  # a p-value. The best of several points is partly luck, so the usual 0.05 would cry wolf.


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
        config: ScoringConfig,
        progress: Progress,
        env_fingerprint: str | None = None,
    ) -> None:
        self._env_fingerprint = env_fingerprint
        self._player = player
        self._adapter = adapter
        self._config = config
        self._progress = progress
        self._as_trained = FlowActor.of(adapter)

    @property
    def has_baseline(self) -> bool:
        """In the present env and on the present test episodes, which a resumed run may have changed."""
        baseline = self._progress.baseline
        same_seed = self._progress.first_test_seed in (None, self._config.first_seed)
        same_env = self._progress.env_fingerprint == self._env_fingerprint
        return baseline is not None and same_env and baseline.episodes == self._config.episodes and same_seed

    def measure_baseline(self, stop: Stop) -> Score:
        """The adapter has to hold the starting policy."""
        progress = self._progress
        config = self._config
        stock = StockPolicy.of(self._adapter)
        before = self._play(StockActor(stock, self._adapter), config.test_seeds, stop)
        progress.baseline = before.summary()
        progress.baseline_outcomes = before.outcomes.tolist()
        progress.first_test_seed = config.first_seed
        progress.env_fingerprint = self._env_fingerprint
        progress.zero_noise = None
        log.info("Before training: %s", progress.baseline)
        if config.zero_noise:
            from_zero = StockActor(stock, self._adapter, zero_noise=True)
            played = self._play(from_zero, config.test_seeds, stop)
            progress.zero_noise = played.summary()
            progress.zero_noise_outcomes = played.outcomes.tolist()
            log.info("With zero noise, which needs no RL: %s", progress.zero_noise)
        return progress.baseline

    def validate(self, stop: Stop = never) -> tuple[Evaluation, str | None]:
        """Play the validation episodes, and note a new best. Also says how success has clearly dropped, if it has.

        A drop on one task counts, whatever the others have gained.
        """
        progress = self._progress
        config = self._config
        held_out = self._play(self._as_trained, seeds.VALIDATION[: config.validation_episodes], stop, config.videos)
        outcomes = held_out.outcomes.tolist()
        success = float(held_out.outcomes.mean())
        harmed = clear_losses(held_out.changes_from(progress.best_outcomes), _CLEAR_DROP)
        if success >= progress.best_success and not harmed:
            progress.best_iteration = progress.iteration
            progress.best_success = success
            progress.best_outcomes = outcomes
        shared = min(len(outcomes), len(progress.best_outcomes))
        if paired_test(outcomes[:shared], progress.best_outcomes[:shared]).is_loss(_CLEAR_DROP):
            return held_out, f"from {progress.best_success:.0%} to {success:.0%}"
        return held_out, f"on {', '.join(harmed)}" if harmed else None

    def measure_result(self, stock: StockPolicy, stop: Stop) -> Outcome:
        progress = self._progress
        test_seeds = self._config.test_seeds
        assert progress.baseline is not None
        after = self._play(StockActor(stock, self._adapter), test_seeds, stop)
        zero_noise = progress.zero_noise
        differs = self._config.as_trained and stock.precision != "fp32"
        return Outcome(
            final=after.summary(),
            change=_change(after, progress.baseline, progress.baseline_outcomes),
            over_zero_noise=_change(after, zero_noise, progress.zero_noise_outcomes) if zero_noise else None,
            as_trained=self._play(self._as_trained, test_seeds, stop).summary() if differs else None,
            harmed=clear_losses(after.changes_from(progress.baseline_outcomes)),
        )

    def video(self) -> bytes:
        """Of two validation episodes."""
        played = self._play(self._as_trained, seeds.VALIDATION[:2], never, videos=2)
        return film_grid([[("", episode)] for episode in played.films])

    def _play(self, actor: Actor, env_seeds: Sequence[int], stop: Stop, videos: int = 0) -> Evaluation:
        evaluation = evaluate(self._player, actor, env_seeds, videos, stop)
        self._progress.evaluation_episodes += len(env_seeds)
        return evaluation


def _change(after: Evaluation, before: Score, outcomes: list[bool]) -> Change:
    """Earlier releases kept only the totals of some scores."""
    return paired_test(after.outcomes, outcomes) if outcomes else unpaired_test(after.summary(), before)
