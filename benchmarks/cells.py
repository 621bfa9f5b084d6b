"""How a benchmark's figures are read, and written in a table."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

Result = dict[str, Any]
Rows = Iterator[Sequence[object]]  # the head, and then the others
_RESULTS = Path(__file__).with_name("results")


class Files:
    """Reads results, and remembers where they were measured."""

    def __init__(self) -> None:
        self.commits: dict[str, set[str]] = {}  # by processor

    def __call__(self, name: str) -> Result:
        result = json.loads((_RESULTS / f"{name}.json").read_text())
        self.commits.setdefault(result["processor"], set()).add(result["commit"])
        return result

    def of_each_seed(self, name: str) -> list[Result]:
        return [self(file.stem) for file in sorted(_RESULTS.glob(f"{name}_[0-9].json"))]

    def provenance(self) -> str:
        places = (f"{', '.join(sorted(commits))} on {processor}" for processor, commits in self.commits.items())
        return f"Measured at {'; '.join(places)}."


def percent(rate: Result) -> str:
    return f"{round(100 * rate['successes'] / rate['episodes'], 1):g}%"


def interval(rate: Result | None) -> str:
    if rate is None:
        return "not run"
    low, high = rate["ci95"]
    return f"{percent(rate)} ({rate['successes']}/{rate['episodes']}, {100 * low:.0f}-{100 * high:.0f})"


def pooled(rates: Iterable[Result]) -> Result:
    rates = list(rates)
    return {name: sum(rate[name] for rate in rates) for name in ("successes", "episodes")}


def number(value: float) -> str:
    return f"{value:,.0f}"


def each(values: Iterable[str]) -> str:
    return " / ".join(values)


COSTS = ("Rendered episodes", "Not rendered", "Backbone passes", "Seconds")


def costs(cost: Result) -> list[str]:
    return [number(cost[name]) for name in ("train_episodes", "physics_episodes", "backbone_passes", "wall_seconds")]
