"""How well a reward model's scores tell successful episodes from failed ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.stats import rankdata

from flowrl.rates import describe, rate
from flowrl.rewards.scorer import Scores

_RESAMPLES = 1000


def separation(scores: Sequence[Scores], labels: Sequence[bool | None], threshold: float) -> dict[str, Any]:
    """An episode's score is its highest after the first frame, as in training. A label of None is unknown."""
    peaks = np.array([each.success[1:].max(initial=0) for each in scores])
    report: dict[str, Any] = {"threshold": threshold, "called_successes": rate(peaks >= threshold)}
    known = [n for n, label in enumerate(labels) if label is not None]
    peaks, truth = peaks[known], np.array([labels[n] for n in known], bool)
    for name, among in (("successes_found", truth), ("failures_passed", ~truth)):
        if among.any():
            report[name] = rate(peaks[among] >= threshold)
    if truth.any() and not truth.all():
        report |= {"success_auc": _auc_with_interval(peaks, truth), "best_threshold": _best_threshold(peaks, truth)}
        if len(ends := [each[-1] for n in known if (each := scores[n].progress) is not None]) == len(known):
            report["progress_auc"] = _auc_with_interval(np.array(ends), truth)
    return report


def describe_separation(report: dict[str, Any]) -> str:
    labels = {
        "called_successes": "Called successes",
        "successes_found": "True successes found",
        "failures_passed": "Failures passed as successes",
    }
    lines = [f"At threshold {report['threshold']:g}:"]
    lines += [f"  {label}: {describe(report[key])}" for key, label in labels.items() if key in report]
    for key, label in (("success_auc", "the highest success score"), ("progress_auc", "the final progress")):
        if auc := report.get(key):
            lines.append("AUC of {}: {:.3f} (95% interval {:.3f} to {:.3f})".format(label, auc["value"], *auc["ci95"]))
    if "best_threshold" in report:
        lines.append(f"These episodes are told apart best by reward.threshold={report['best_threshold']:.8g}")
    else:
        lines.append("To measure how well it separates them, give labelled episodes of both outcomes.")
    return "\n".join(lines)


def auc(successes: np.ndarray, failures: np.ndarray) -> float:
    """The chance that a success outscores a failure, with ties counting half."""
    ranks = rankdata(np.concatenate([successes, failures]))[: len(successes)]
    return float((ranks.mean() - (len(successes) + 1) / 2) / len(failures))


def _auc_with_interval(scores: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
    """By the bootstrap, which gives no width to a perfect separation; the two rates' intervals do."""
    rng, groups = np.random.default_rng(0), (scores[truth], scores[~truth])
    resampled = [auc(*(rng.choice(group, len(group)) for group in groups)) for _ in range(_RESAMPLES)]
    return {"value": auc(*groups), "ci95": np.quantile(resampled, [0.025, 0.975]).tolist()}


def _best_threshold(scores: np.ndarray, truth: np.ndarray) -> float:
    """Halfway between the two scores where the share of successes found most exceeds that of failures passed."""
    levels = np.unique(scores)
    cuts = (levels[1:] + levels[:-1]) / 2 if len(levels) > 1 else levels
    missed, refused = (np.searchsorted(np.sort(scores[among]), cuts) / among.sum() for among in (truth, ~truth))
    return float(cuts[np.argmax(refused - missed)])
