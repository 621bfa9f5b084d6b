"""The table and the plot of a comparison, from its runs' summaries."""

from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from flowrl.rates import describe

_WARM_UP = 2  # iterations: the first builds the envs and updates only the critic, the second first allocates the rest
Results = dict[str, dict[str, Any]]


def summarise(runs: dict[int, dict[str, Any]]) -> dict[str, Any]:
    """One recipe, from its summaries by seed."""
    times = [[point["time/iteration"] for point in run["history"][1:]] for run in runs.values()]
    warm = [seconds for each in times for seconds in each[_WARM_UP:] or each]
    return {
        "median_iteration_seconds": median(warm) if warm else 0.0,
        "minutes": mean(run["wall_seconds"] for run in runs.values()) / 60,
        "peak_memory_gb": max(run["peak_memory_gb"] for run in runs.values()),
        "train_episodes": max(run["train_episodes"] for run in runs.values()),
        "runs": runs,
    }


def table(results: Results) -> str:
    """Markdown, with a line per seed. All seeds are judged on the same starts, so pooling them would overstate."""
    rows = [
        ["Recipe", "Seed", "Before", "After", "Jerk, after / before", "Episodes", "Minutes", "s / iteration", "Peak GB"]
    ]
    rows.append(["---"] * len(rows[0]))
    for name, result in results.items():
        for seed, run in result["runs"].items():
            before, after = run["baseline"], run["final"]
            rows.append(
                [
                    _as_text(name),
                    str(seed),
                    f"{before['successes'] / before['episodes']:.1%}",
                    describe(after).replace("95% interval ", ""),
                    f"{after['jerk'] / before['jerk']:.2f}" if before["jerk"] else "",
                    f"{run['train_episodes']:,}",
                    f"{run['wall_seconds'] / 60:.1f}",
                    f"{summarise({seed: run})['median_iteration_seconds']:.1f}",
                    f"{run['peak_memory_gb']:.1f}",
                ]
            )
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _as_text(name: str) -> str:
    return "".join(f"\\{character}" if character in "\\|*_`<[" else character for character in name)


def plot(results: Results, file: Path) -> None:
    """Held-out success against episodes and against time: a line for the mean, and a band for the seeds' range."""
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    lines = []
    for result in results.values():
        points = [[p for p in run["history"] if "held_out/success" in p] for run in result["runs"].values()]
        success = 100 * np.array([[p["held_out/success"] for p in each] for each in points])
        for axes, key, unit in ((left, "episodes", 1), (right, "seconds", 60)):
            x = np.mean([[p[key] / unit for p in each] for each in points], axis=0)
            (line,) = axes.plot(x, success.mean(0), marker="o", markersize=3)
            axes.fill_between(x, success.min(0), success.max(0), color=line.get_color(), alpha=0.2, linewidth=0)
        lines.append(line)
    for axes, label in ((left, "Training episodes"), (right, "Minutes")):
        axes.set(xlabel=label, ylim=(0, 101))
        axes.grid(alpha=0.3)
    left.set_ylabel("Held-out success (%)")
    right.legend(lines, [name.replace("$", r"\$") for name in results], loc="lower right")
    figure.savefig(file, dpi=110)
