"""Writes the tables of results in the README and the docs, from the JSON files in `results/`.

A table stands between `<!-- table: NAME -->` and `<!-- end -->`, where NAME is a function in that page's module. A test
fails while one is stale.
"""

import re
from pathlib import Path

from matplotlib.figure import Figure

import speed_tables
import success_tables
from cells import Files

ROOT = Path(__file__).parents[1]
PAGES = (ROOT / "README.md", ROOT / "docs/results.md", ROOT / "docs/performance.md")
_MARKED = re.compile(r"<!-- table: (\w+) -->\n.*?<!-- end -->", re.DOTALL)


def rendered(name: str, page: Path) -> str:
    files = Files()
    module = speed_tables if page.name == "performance.md" else success_tables
    head, *rows = getattr(module, name)(files)
    lines = [f"| {' | '.join(map(str, row))} |" for row in (head, ["---"] * len(head), *rows)]
    ending = [] if page.name == "README.md" else ["", files.provenance()]
    return "\n".join([f"<!-- table: {name} -->", *lines, *ending, "<!-- end -->"])


def refreshed(page: Path) -> str:
    return _MARKED.sub(lambda found: rendered(found[1], page), page.read_text())


def plot_the_race(file: Path) -> None:
    figure = Figure(figsize=(6.5, 3.2), layout="constrained")
    axes = figure.subplots()
    for number, (method, title) in enumerate({"coach": "Coach", "reference": "Plain PPO"}.items()):
        for result in Files().of_each_seed("time_to_success_starter"):
            curve = result[method]["curve"]
            seconds = [point["cpu_seconds"] for point in curve]
            shares = [100 * point["successes"] / point["starts"] for point in curve]
            axes.plot(seconds, shares, color=f"C{number}", marker=".", label=None if result["seed"] else title)
    axes.set(xlabel="CPU seconds", ylabel="Success, %", title="The demo policy until 90%, with a line for each seed")
    axes.legend()
    figure.savefig(file)


if __name__ == "__main__":
    plot_the_race(ROOT / "docs/images/learning_curve.png")
    for page in PAGES:
        page.write_text(refreshed(page))
