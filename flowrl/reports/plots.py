"""Bar charts of success before and after training."""

import textwrap
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from flowrl.base.files import writing
from flowrl.base.rates import Rate
from flowrl.evaluation.scoring import Score

TASKS_PLOT = "tasks.png"
_COLORS = {"before": "tab:gray", "after": "tab:blue"}
_LABEL_WIDTH = 48  # characters


def plot_tasks(folder: Path, before: Score | None, after: Score) -> None:
    """If there are several tasks or instructions."""
    sides = {"before": before.parts if before else {}, "after": after.parts}
    if after.parts:
        rows = {part: {side: rates[part] for side, rates in sides.items() if part in rates} for part in after.parts}
        plot_success(folder / TASKS_PLOT, rows, "Success (%), with 95% intervals")


def plot_success(file: Path, success: Mapping[str, Mapping[str, Rate]], caption: str) -> None:
    """`success` is by row, and then by `before` or `after`."""
    figure = Figure(figsize=(7, 1 + 0.36 * len(success)), layout="constrained")
    axes = figure.subplots()
    policies = next(iter(success.values()))
    for n, name in enumerate(policies):
        rates = {row: by_policy[name] for row, by_policy in enumerate(success.values()) if name in by_policy}
        shares = 100 * np.array([rate.share for rate in rates.values()])
        errors = np.abs(100 * np.array([rate.ci95 for rate in rates.values()]).T - shares)
        places = np.array(list(rates)) + 0.4 * (n - (len(policies) - 1) / 2)
        axes.barh(places, shares, 0.38, xerr=errors, color=_COLORS[name], label=name, error_kw={"linewidth": 0.8})
    axes.set(xlim=(0, 100), xlabel=caption)
    labels = [textwrap.fill(row, _LABEL_WIDTH, max_lines=2) for row in success]
    axes.set_yticks(range(len(success)), labels, parse_math=False)
    axes.invert_yaxis()
    figure.legend(loc="outside upper center", ncols=2)
    with writing(file):
        figure.savefig(file, dpi=100)
