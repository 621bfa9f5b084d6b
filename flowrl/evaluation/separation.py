"""How well a reward model's scores tell successful episodes from failed ones."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

from flowrl.base.rates import Rate, rate
from flowrl.base.results import Result
from flowrl.rewards.scorer import Scores

_RESAMPLES = 1000


@dataclass(frozen=True)
class AUC:
    value: float
    ci95: list[float]


@dataclass(frozen=True)
class Separation(Result):
    """A result is None where the labels do not allow it."""

    threshold: float
    called_successes: Rate
    successes_found: Rate | None
    failures_passed: Rate | None
    success_auc: AUC | None
    best_threshold: float | None
    progress_auc: AUC | None

    def __str__(self) -> str:
        rates = {
            "Called successes": self.called_successes,
            "True successes found": self.successes_found,
            "Failures passed as successes": self.failures_passed,
        }
        lines = [f"At threshold {self.threshold:g}:", *(f"  {name}: {share}" for name, share in rates.items() if share)]
        for name, area in {
            "the highest success score": self.success_auc,
            "the final progress": self.progress_auc,
        }.items():
            if area:
                lines.append(f"AUC of {name}: {area.value:.3f} (95% interval {area.ci95[0]:.3f} to {area.ci95[1]:.3f})")
        if self.best_threshold is not None:
            lines.append(f"These episodes are told apart best by reward.threshold={self.best_threshold:.8g}")
        else:
            lines.append("To measure how well it separates them, give labelled episodes of both outcomes.")
        return "\n".join(lines)


def separation(scores: Sequence[Scores], labels: Sequence[bool | None], threshold: float) -> Separation:
    """An episode's score is its highest after the first frame, as in training. A label of None is unknown."""
    all_peaks = np.array([episode.success[1:].max(initial=0) for episode in scores])
    known = [n for n, label in enumerate(labels) if label is not None]
    peaks = all_peaks[known]
    truth = np.array([labels[n] for n in known], bool)
    ends = np.array([progress[-1] for n in known if (progress := scores[n].progress) is not None])
    mixed = truth.any() and not truth.all()
    return Separation(
        threshold=threshold,
        called_successes=rate(all_peaks >= threshold),
        successes_found=rate(peaks[truth] >= threshold) if truth.any() else None,
        failures_passed=rate(peaks[~truth] >= threshold) if not truth.all() else None,
        success_auc=_auc_with_interval(peaks, truth) if mixed else None,
        best_threshold=_best_threshold(peaks, truth) if mixed else None,
        progress_auc=_auc_with_interval(ends, truth) if mixed and len(ends) == len(known) else None,
    )


def auc(successes: np.ndarray, failures: np.ndarray) -> float:
    """The chance that a success outscores a failure, with ties counting half."""
    ranks = rankdata(np.concatenate([successes, failures]))[: len(successes)]
    return float((ranks.mean() - (len(successes) + 1) / 2) / len(failures))


def _auc_with_interval(scores: np.ndarray, truth: np.ndarray) -> AUC:
    """By the bootstrap, which gives no width to a perfect separation; the two rates' intervals do."""
    rng = np.random.default_rng(0)
    groups = (scores[truth], scores[~truth])
    resampled = [auc(*(rng.choice(group, len(group)) for group in groups)) for _ in range(_RESAMPLES)]
    return AUC(auc(*groups), np.quantile(resampled, [0.025, 0.975]).tolist())


def _best_threshold(scores: np.ndarray, truth: np.ndarray) -> float:
    """Halfway between the two scores where the share of successes found most exceeds that of failures passed."""
    levels = np.unique(scores)
    cuts = (levels[1:] + levels[:-1]) / 2 if len(levels) > 1 else levels
    missed, refused = (np.searchsorted(np.sort(scores[among]), cuts) / among.sum() for among in (truth, ~truth))
    return float(cuts[np.argmax(refused - missed)])
