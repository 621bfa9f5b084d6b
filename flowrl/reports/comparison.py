"""The table and the plot of a comparison, from its runs' summaries."""

from dataclasses import dataclass
from pathlib import Path
from statistics import mean, median

import numpy as np
from matplotlib.figure import Figure

from flowrl.base.results import Result
from flowrl.reports.summary import Summary

_WARM_UP = 2  # iterations: the first builds the envs and updates only the critic, the second first allocates the rest


@dataclass(frozen=True)
class Recipe(Result):
    median_iteration_seconds: float
    minutes: float
    peak_memory_gb: float
    train_episodes: int
    runs: dict[int, Summary]  # by seed


def summarise(runs: dict[int, Summary]) -> Recipe:
    times = [[point["time/iteration"] for point in run.history[1:]] for run in runs.values()]
    warm = [seconds for of_run in times for seconds in of_run[_WARM_UP:] or of_run]
    return Recipe(
        median_iteration_seconds=median(warm) if warm else 0.0,
        minutes=mean(run.wall_seconds for run in runs.values()) / 60,
        peak_memory_gb=max(run.peak_memory_gb for run in runs.values()),
        train_episodes=max(run.train_episodes for run in runs.values()),
        runs=runs,
    )


def table(results: dict[str, Recipe]) -> str:
    """Markdown, with a line per seed. All seeds are judged on the same episodes, so pooling them would overstate."""
    rows = [_row(name, seed, run) for name, recipe in results.items() for seed, run in recipe.runs.items()]
    lines = [rows[0].keys(), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def _row(name: str, seed: int, run: Summary) -> dict[str, str]:
    return {
        "Recipe": _as_text(name),
        "Seed": str(seed),
        "Before": f"{run.baseline.share:.1%}",
        "Zero noise, no RL": f"{run.zero_noise.share:.1%}" if run.zero_noise else "",
        "After": str(run.final).replace("95% interval ", ""),
        "Jerk, after / before": f"{run.final.jerk / run.baseline.jerk:.2f}" if run.baseline.jerk else "",
        "Episodes": f"{run.train_episodes:,}",
        "Not rendered": f"{run.physics_episodes:,}",
        "Minutes": f"{run.wall_seconds / 60:.1f}",
        "s / iteration": f"{summarise({seed: run}).median_iteration_seconds:.1f}",
        "Peak GB": f"{run.peak_memory_gb:.1f}",
    }


def _as_text(name: str) -> str:
    return "".join(f"\\{character}" if character in "\\|*_`<[" else character for character in name)


def plot(results: dict[str, Recipe], file: Path) -> None:
    """Validation success against episodes and against time: a line for the mean, and a band for the seeds' range."""
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    lines = []
    for result in results.values():
        points = [[p for p in run.history if "held_out/success" in p] for run in result.runs.values()]
        success = 100 * np.array([[p["held_out/success"] for p in curve] for curve in points])
        for axes, key, unit in ((left, "episodes", 1), (right, "seconds", 60)):
            x = np.mean([[p[key] / unit for p in curve] for curve in points], axis=0)
            (line,) = axes.plot(x, success.mean(0), marker="o", markersize=3)
            axes.fill_between(x, success.min(0), success.max(0), color=line.get_color(), alpha=0.2, linewidth=0)
        lines.append(line)
    for axes, label in ((left, "Training episodes"), (right, "Minutes")):
        axes.set(xlabel=label, ylim=(0, 101))
        axes.grid(alpha=0.3)
    left.set_ylabel("Validation success (%)")
    right.legend(lines, [name.replace("$", r"\$") for name in results], loc="lower right")
    figure.savefig(file, dpi=110)
