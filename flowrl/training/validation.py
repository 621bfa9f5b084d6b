"""Plays the validation episodes during a run, keeps track of the best checkpoint, and goes back to it after a drop."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from flowrl.adapters.base import Adapter
from flowrl.algorithms.base import Algorithm
from flowrl.base.rates import clear_losses, paired_test
from flowrl.checkpoints.weights import read_weights
from flowrl.evaluation.scoring import Evaluation
from flowrl.reports.loggers import Logger
from flowrl.reports.video import film_grid
from flowrl.rollout.player import Stop
from flowrl.training.evaluator import Evaluator
from flowrl.training.progress import Progress
from flowrl.training.run_folder import RunFolder
from flowrl.training.settings import LoopConfig

log = logging.getLogger(__name__)
_CLEAR_DROP = 0.02  # a p-value. The best of several points is partly luck, so the usual 0.05 would cry wolf.


@dataclass(frozen=True)
class Validation:
    evaluator: Evaluator
    algorithm: Algorithm
    adapter: Adapter
    folder: RunFolder
    config: LoopConfig
    progress: Progress

    def is_due(self) -> bool:
        iteration = self.progress.iteration
        return iteration % self.config.eval.every == 0 or iteration == self.config.train.iterations

    def run(self, loggers: Sequence[Logger], stop: Stop) -> dict[str, float]:
        """Returns the metrics to log."""
        held_out = self.evaluator.play_held_out(self.config.eval.validation_episodes, self.config.eval.videos, stop)
        if held_out.films and loggers:
            gif = film_grid([[("", episode)] for episode in held_out.films])
            for logger in loggers:
                logger.add_gif(self.progress.iteration, "held_out/video", gif)
        if drop := self._compare_with_the_best(held_out):
            self._fall_back(drop)
        score = held_out.summary()
        metrics = {"held_out/success": score.share, "held_out/jerk": score.jerk, "held_out/fell_back": bool(drop)}
        return metrics | held_out.metrics_by_task("held_out")

    def _compare_with_the_best(self, held_out: Evaluation) -> str | None:
        """Note a new best, or say how success has clearly dropped. A drop on one task counts, whatever others gain."""
        progress = self.progress
        outcomes = held_out.outcomes.tolist()
        success = float(held_out.outcomes.mean())
        harmed = clear_losses(held_out.changes_from(progress.best_outcomes), _CLEAR_DROP)
        if success >= progress.best_success and not harmed:
            progress.best_iteration = progress.iteration
            progress.best_success = success
            progress.best_outcomes = outcomes
        shared = min(len(outcomes), len(progress.best_outcomes))
        if paired_test(outcomes[:shared], progress.best_outcomes[:shared]).is_loss(_CLEAR_DROP):
            return f"from {progress.best_success:.0%} to {success:.0%}"
        return f"on {', '.join(harmed)}" if harmed else None

    def _fall_back(self, drop: str) -> None:
        progress = self.progress
        message = "Validation success fell %s. Going back to iteration %d, with half the step size."
        log.warning(message, drop, progress.best_iteration)
        self.adapter.set_trained(read_weights(self.folder.best))
        self.algorithm.restore(self.folder.read_state(self.folder.best)["learner"])
        progress.fallbacks.append(progress.iteration)
