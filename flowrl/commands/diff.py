"""The command `flowrl.diff`."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from flowrl.base.errors import first_few
from flowrl.checkpoints.differences import Differences, differences
from flowrl.checkpoints.locate import locate, read_json
from flowrl.checkpoints.vocabulary import added_tokens, is_vocabulary
from flowrl.config.commands import DiffConfig


def run(config: DiffConfig) -> bool:
    """Print the differences, and return whether the tensors are equal."""
    a, b = (path if (path := Path(name).expanduser()).is_file() else locate(name) for name in (config.a, config.b))
    found = differences(a, b)
    casts = defaultdict(list)
    for name, pair in found.dtypes.items():
        casts[pair].append(name)
    sections = {
        "Only in a": found.missing,
        "Only in b": found.extra,
        "Shapes": [f"{name}: {list(old)} -> {list(new)}" for name, (old, new) in found.shapes.items()],
        "Dtypes": [f"{old} -> {new}: {first_few(names, 2)}" for (old, new), names in casts.items()],
        "Changed modules": [
            f"{name}: {change.changed:,} of {change.elements:,} values, relative size {change.relative:.2e}, "
            f"largest {change.largest:.2e}"
            for name, change in found.by_module(config.depth).items()
            if change.changed
        ],
        "Rows of embeddings and heads": list(_rows(found, a, b, config.limit)),
        "Settings in config.json, which do not decide the exit code": list(_settings(a, b)),
    }
    for title, lines in sections.items():
        if lines:
            more = [f"and {len(lines) - config.limit:,} more"] if len(lines) > config.limit else []
            print(f"{title}:", *lines[: config.limit], *more, sep="\n  ")
    print(f"All {len(found.changes):,} tensors are equal." if found.equal else "The tensors differ.")
    return found.equal


def _rows(found: Differences, a: Path, b: Path, limit: int) -> Iterator[str]:
    changed = {name: change.rows for name, change in found.changes.items() if change.rows or name in found.shapes}
    tokens: dict[int, str] = {}
    if any(map(is_vocabulary, changed)):
        for source in (a, b):
            tokens |= added_tokens(source if source.is_dir() else source.parent)
    for name, rows in changed.items():
        groups: dict[str, Sequence[int]] = {"differ": rows}
        if name in found.shapes:
            old, new = (shape[0] for shape in found.shapes[name])
            groups["only in b" if new > old else "only in a"] = range(min(old, new), max(old, new))
        for what, among in groups.items():
            named = tokens if is_vocabulary(name) else {}
            special = [f"{row} {named[row]!r}" for row in among if row in named]
            plain = _spans([row for row in among if row not in named])
            kind = "base vocabulary" if named else "rows (no tokenizer found)" if is_vocabulary(name) else "rows"
            if special:
                yield f"{name}: added tokens {what} ({len(special):,}): {first_few(special, limit)}"
            if plain:
                yield f"{name}: {kind} {what} ({len(among) - len(special):,}): {first_few(plain, limit)}"


def _settings(a: Path, b: Path) -> Iterator[str]:
    if a.is_dir() and b.is_dir():
        old, new = read_json(a / "config.json"), read_json(b / "config.json")
        for key in sorted(old.keys() | new.keys()):
            if old.get(key) != new.get(key):
                yield f"{key}: {old.get(key)!r:.120} -> {new.get(key)!r:.120}"


def _spans(rows: Sequence[int]) -> list[str]:
    runs = ([row for _, row in run] for _, run in itertools.groupby(enumerate(rows), lambda pair: pair[1] - pair[0]))
    return [str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs]
