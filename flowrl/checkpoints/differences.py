"""Where two checkpoints' tensors differ. It holds one block of rows of each at a time."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from torch import Tensor

from flowrl.checkpoints import nf4
from flowrl.checkpoints.tensors import WEIGHTS, StoredTensors

_BLOCK = 1 << 22  # elements
_HAS_ROWS = re.compile(r"(embed\w*|wte|head(\.\d+)?|action_out_proj)\.weight$")


@dataclass
class Change:
    """Over the elements that both sides have."""

    elements: int = 0
    changed: int = 0
    squared_change: float = 0.0
    squared_size: float = 0.0  # of side a
    largest: float = 0.0
    rows: list[int] = field(default_factory=list)  # that differ, for an embedding or a head

    @property
    def relative(self) -> float:
        return math.sqrt(self.squared_change / self.squared_size) if self.squared_size else math.inf

    def add(self, other: "Change") -> None:
        self.elements += other.elements
        self.changed += other.changed
        self.squared_change += other.squared_change
        self.squared_size += other.squared_size
        self.largest = max(self.largest, other.largest)


@dataclass
class Differences:
    missing: list[str]  # only in a
    extra: list[str]  # only in b
    shapes: dict[str, tuple[tuple[int, ...], tuple[int, ...]]] = field(default_factory=dict)
    dtypes: dict[str, tuple[str, str]] = field(default_factory=dict)
    changes: dict[str, Change] = field(default_factory=dict)  # of every tensor that could be compared

    @property
    def equal(self) -> bool:
        changed = any(change.changed for change in self.changes.values())
        return not (self.missing or self.extra or self.shapes or self.dtypes or changed)

    def by_module(self, depth: int) -> dict[str, Change]:
        modules: dict[str, Change] = {}
        for name, change in self.changes.items():
            file, slash, key = name.rpartition("/")
            module = ".".join(key.split(".")[:-1][:depth]) or key
            modules.setdefault(file + slash + module, Change()).add(change)
        return modules


@dataclass(frozen=True)
class _Entry:
    stored: StoredTensors
    key: str
    shape: tuple[int, ...]
    dtype: str

    def blocks(self, rows: int) -> Iterator[Tensor]:
        """The first `rows` rows. A packed weight is unpacked whole, so that it compares with its original."""
        step = max(1, _BLOCK // max(1, math.prod(self.shape[1:])))
        if self.dtype == "NF4":
            yield from nf4.unpack(self.stored, self.key)[:rows].split(step)
        elif not self.shape:
            yield self.stored[self.key][None]
        else:
            yield from (self.stored.rows(self.key, slice(at, min(at + step, rows))) for at in range(0, rows, step))


def differences(a: Path, b: Path) -> Differences:
    """Each is a file or a folder. A folder's other tensor files, such as normalisation statistics, count too."""
    ours, theirs = (_entries(source, with_others=a.is_dir() and b.is_dir()) for source in (a, b))
    found = Differences(sorted(ours.keys() - theirs.keys()), sorted(theirs.keys() - ours.keys()))
    for name in sorted(ours.keys() & theirs.keys()):
        first, second = ours[name], theirs[name]
        if first.dtype != second.dtype:
            found.dtypes[name] = first.dtype, second.dtype
        if first.shape != second.shape:
            found.shapes[name] = first.shape, second.shape
        has_rows = len(first.shape) == 2 and bool(_HAS_ROWS.search(name))
        if first.shape == second.shape or (has_rows and first.shape[1:] == second.shape[1:]):  # a resized vocabulary
            found.changes[name] = _compare(first, second, has_rows)
    return found


def _entries(source: Path, with_others: bool) -> dict[str, _Entry]:
    adapter = source / "adapter_model.safetensors"
    files = {"": adapter if adapter.is_file() and not (source / WEIGHTS).exists() else source}
    if with_others:
        others = (file for file in source.glob("*.safetensors") if not file.name.startswith(("model", "adapter_model")))
        # A processor's file is named after its place in the pipeline, which differs between lerobot releases.
        files |= {re.sub(r"_step_\d+", "", file.stem) + "/": file for file in others}
    entries = {}
    for prefix, file in files.items():
        stored = StoredTensors(file)
        packed = nf4.packed_weights(stored)
        for key in stored.keys() - nf4.helper_keys(stored):
            shape, dtype = (nf4.unpacked_shape(stored, key), "NF4") if key in packed else stored.headers[key]
            entries[prefix + key] = _Entry(stored, key, shape, dtype)
    return entries


def _compare(first: _Entry, second: _Entry, with_rows: bool) -> Change:
    rows = min(first.shape[0], second.shape[0]) if first.shape else 1
    total = Change()
    at = 0
    for a, b in zip(first.blocks(rows), second.blocks(rows), strict=True):
        wide_a = a.double()
        wide_b = b.double()
        unequal = (a != b if a.dtype == b.dtype else wide_a != wide_b) & ~(wide_a.isnan() & wide_b.isnan())
        block = Change(a.numel(), int(unequal.sum()), squared_size=wide_a.nan_to_num(0, 0, 0).square().sum().item())
        if block.changed:
            gap = (wide_a - wide_b)[unequal].abs().nan_to_num(math.inf, math.inf)
            block.squared_change = gap.square().sum().item()
            block.largest = gap.max().item()
            if with_rows:
                total.rows += (at + unequal.any(1).nonzero().flatten()).tolist()
        total.add(block)
        at += len(a)
    return total
