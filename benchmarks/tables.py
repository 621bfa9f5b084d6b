"""Writes the tables of results in the README and the docs, from the JSON files in `results/`.

A table stands between `<!-- table: NAME -->` and `<!-- end -->`, where NAME is a function in that page's module. A test
fails while one is stale.
"""

import re
from pathlib import Path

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


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(refreshed(page))
