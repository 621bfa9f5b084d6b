"""Success rates with their intervals, and the paired test."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import binomtest


def wilson(successes: int, episodes: int) -> tuple[float, float]:
    """The 95% Wilson interval."""
    low, high = binomtest(successes, episodes).proportion_ci(method="wilson")
    return float(low), float(high)


def rate(outcomes: ArrayLike) -> dict[str, Any]:
    successes, episodes = int(np.count_nonzero(outcomes)), int(np.size(outcomes))
    return {"successes": successes, "episodes": episodes, "ci95": list(wilson(successes, episodes))}


def describe(result: dict[str, Any]) -> str:
    """One line for people, from `rate` or `Evaluation.summary`."""
    successes, episodes, (low, high) = result["successes"], result["episodes"], result["ci95"]
    judge = ", by the reward model's verdict" if result.get("judged_by") == "model" else ""
    return f"{successes / episodes:.1%} ({successes}/{episodes}, 95% interval {low:.1%} to {high:.1%}){judge}"


def paired_test(policy: np.ndarray, baseline: np.ndarray) -> dict[str, Any]:
    """McNemar's exact test, two-sided, on outcomes from the same starts."""
    gained, lost = int((policy & ~baseline).sum()), int((~policy & baseline).sum())
    p_value = float(binomtest(gained, gained + lost).pvalue) if gained + lost else 1.0
    return {"gained": gained, "lost": lost, "p_value": p_value}
