"""Success rates with their intervals, and tests of whether two differ."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import binomtest, fisher_exact, norm

from flowrl.base.results import Result


@dataclass(frozen=True)
class Rate(Result):
    successes: int
    episodes: int
    ci95: list[float]

    @property
    def share(self) -> float:
        return self.successes / self.episodes

    def __str__(self) -> str:
        low, high = self.ci95
        return f"{self.share:.1%} ({self.successes}/{self.episodes}, 95% interval {low:.1%} to {high:.1%})"


@dataclass(frozen=True)
class Change(Result):
    """From a baseline to a policy."""

    gained: int  # starts
    lost: int
    p_value: float  # two-sided

    def is_gain(self, level: float = 0.05) -> bool:
        return self.gained > self.lost and self.p_value < level

    def is_loss(self, level: float = 0.05) -> bool:
        return self.gained < self.lost and self.p_value < level

    def __str__(self) -> str:
        return f"{self.gained} episodes gained and {self.lost} lost, p = {self.p_value:.2g}"


def clear_losses(changes: Mapping[str, Change], level: float = 0.05) -> dict[str, Change]:
    """Among many changes, one would look like a loss by chance, so they share the `level` (Bonferroni)."""
    return {name: change for name, change in changes.items() if change.is_loss(level / len(changes))}


def wilson(successes: int, episodes: int) -> tuple[float, float]:
    """The 95% Wilson interval."""
    low, high = binomtest(successes, episodes).proportion_ci(method="wilson")
    return float(low), float(high)


def rate(outcomes: ArrayLike) -> Rate:
    successes = int(np.count_nonzero(outcomes))
    episodes = int(np.size(outcomes))
    return Rate(successes, episodes, list(wilson(successes, episodes)))


def paired_test(policy: ArrayLike, baseline: ArrayLike) -> Change:
    """McNemar's exact test, on outcomes from the same initial states."""
    gained = int(np.greater(policy, baseline).sum())
    lost = int(np.less(policy, baseline).sum())
    return Change(gained, lost, float(binomtest(gained, gained + lost).pvalue) if gained + lost else 1.0)


def paired_interval(change: Change, pairs: int) -> tuple[float, float]:
    """Of the difference between the two rates, at 95%: Wald's, with half a pair more in each cell (Agresti, Min)."""
    pairs += 2
    difference = (change.gained - change.lost) / pairs
    disagreement = (change.gained + change.lost + 1) / pairs
    half = norm.ppf(0.975) * np.sqrt((disagreement - difference**2) / pairs)
    return max(difference - half, -1.0), min(difference + half, 1.0)


def unpaired_test(policy: Rate, baseline: Rate) -> Change:
    """Fisher's exact test, for when only the totals are known. It counts the net change."""
    table = [[side.successes, side.episodes - side.successes] for side in (policy, baseline)]
    net = round((policy.share - baseline.share) * policy.episodes)
    return Change(max(net, 0), max(-net, 0), float(fisher_exact(table).pvalue))
