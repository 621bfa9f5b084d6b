"""The one reader of lerobot's datasets, in formats 2 and 3.

`LeRobotDataset` reads every column, fails whole on one damaged episode, and asks the hub for any file that a local
folder lacks. So this reads the tables and the videos itself.
"""

import functools
import itertools
import json
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
import numpy as np
import pandas as pd
from lerobot.configs.video import is_depth_map

from flowrl.base.errors import FlowRLError, first_few, require
from flowrl.base.files import fingerprint, visible_files
from flowrl.checkpoints.dataset import locate_dataset
from flowrl.checkpoints.locate import read_json
from flowrl.data import frames

log = logging.getLogger(__name__)
INTERVENTION = "intervention"  # the column in which lerobot-rollout marks a person's actions
OUTCOMES = "outcomes.json"  # the owner's labels, in a dataset's folder
_INDICES = ["episode_index", "frame_index", "task_index", "timestamp"]
_SAMPLED_TABLES = 8
_UNREADABLE = (OSError, ValueError, LookupError, TypeError, av.FFmpegError)


class DamagedEpisode(FlowRLError):
    pass


@dataclass(frozen=True)
class Recording:
    """One episode's rows."""

    number: int
    columns: dict[str, np.ndarray]  # each (steps, size)
    instructions: list[str]  # empty ones if the dataset has lost them
    places: pd.DataFrame  # of its rows: the `file`, the `row` in that, and the `timestamp` of its pictures

    def __len__(self) -> int:
        return len(self.places)


class Dataset:
    """`name` is a folder or a hub id, and `setting` the one that named it, for messages.

    With `sample`, only the episodes of its first few tables are read.
    """

    def __init__(self, name: str, setting: str, sample: bool = False) -> None:
        self._sample = sample
        self.name = name
        self.title = f"{setting}={name}"
        self.root = locate_dataset(name, self.title)
        self._info = info = read_json(self.root / "meta/info.json")
        self.features: dict[str, dict[str, Any]] = info.get("features", {})
        self.fps: float = info.get("fps", 0)
        is_whole = isinstance(self.features, dict) and all(
            isinstance(each, dict) and {"dtype", "shape"} <= each.keys() for each in self.features.values()
        )
        require(
            is_whole and isinstance(self.fps, int | float) and self.fps > 0,
            f"{self.root / 'meta/info.json'} lacks its features or its fps. Restore it.",
        )
        self._version = str(info.get("codebase_version", "v3.0"))
        require(
            self._version.startswith(("v2.", "v3.")),
            f"{self.title} has the format {self._version}, and flowrl reads v2 and v3. Convert it with lerobot.",
        )
        self._video_ends: dict[Path, float] = {}

    @property
    def cameras(self) -> dict[str, tuple[int, int]]:
        """Each one's height and width. Depth maps are left out, since no policy here reads them."""
        pictures = {key: each for key, each in self.features.items() if each["dtype"] in ("image", "video")}
        shapes = {key: each["shape"] for key, each in pictures.items() if not is_depth_map(each)}
        return {key: tuple(shape[1:] if shape[0] == 3 else shape[:2]) for key, shape in shapes.items() if 3 in shape}

    def names(self, key: str) -> list[str]:
        """Of a column's numbers. They may stand under headings, such as ``motors``, or each with its index."""
        names = self.features[key].get("names") or []
        if not isinstance(names, dict):
            return list(map(str, np.ravel(names)))
        if all(isinstance(index, int) for index in names.values()):
            return sorted(names, key=names.__getitem__)
        return [str(name) for group in names.values() for name in group]

    @property
    def is_of_rollouts(self) -> bool:
        """Whether a policy played it, as far as lerobot leaves a sign of that."""
        return INTERVENTION in self.features or Path(self.name).resolve().name.startswith(("rollout_", "eval_"))

    @property
    def last_episode(self) -> int:
        return max(self._listed, default=self._info.get("total_episodes", 0) - 1)

    @functools.cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.root / name for name in ("meta", "data", "videos") if (self.root / name).exists())

    def recordings(self, columns: Sequence[str], cameras: Sequence[str]) -> list[Recording]:
        """The episodes in which these columns and cameras are sound. The others are named in a warning."""
        tables = self._tables(columns)
        sound = []
        damaged = defaultdict(list)
        for number in sorted(tables if self._sample else tables.keys() | self._listed.keys()):
            try:
                sound.append(self._recording(number, tables.get(number), columns, cameras))
            except DamagedEpisode as damage:
                damaged[str(damage)].append(str(number))
        causes = "; ".join(f"episode {first_few(numbers, 10)}: {cause}" for cause, numbers in damaged.items())
        require(sound, f"{self.title} has no usable episode ({causes or 'it is empty'}). Copy or record it again.")
        if damaged:
            log.warning("Warning: leaving out what is damaged in %s: %s.", self.title, causes)
        return sound

    def frames(self, recording: Recording, camera: str, steps: Sequence[int], side: int | None = None) -> np.ndarray:
        """(steps, height, width, 3). Images larger than `side` are shrunk as the policy would shrink them."""
        try:
            images: Iterator[np.ndarray]
            places = recording.places.iloc[list(steps)]
            if self.features[camera]["dtype"] == "video":
                file, begins = self._video(recording.number, camera)
                images = frames.from_video(file, (begins + places["timestamp"]).tolist(), 0.5 / self.fps)
            else:
                images = frames.from_table(places[["file", "row"]], camera)
            return np.stack([frames.shrunk(image, side) for image in images])
        except _UNREADABLE as error:
            raise DamagedEpisode(
                f"Cannot read {camera} in episode {recording.number} of {self.root} ({error}). Copy the dataset again, "
                "or delete that episode with lerobot-edit-dataset."
            ) from error

    def _tables(self, columns: Sequence[str]) -> dict[int, pd.DataFrame]:
        tables = _readable_tables(self.root / "data", [*_INDICES, *columns])
        wanted = itertools.islice(tables, _SAMPLED_TABLES if self._sample else None)
        parts = [table.assign(file=file, row=np.arange(len(table))) for file, table in wanted]
        episodes = pd.concat(parts).groupby("episode_index") if parts else ()
        return {int(number): table.sort_values("frame_index", kind="stable") for number, table in episodes}

    def _recording(self, number: int, table: Any, columns: Sequence[str], cameras: Sequence[str]) -> Recording:
        _demand(table is not None, "its rows are missing or unreadable")
        length = self._listed.get(number, {}).get("length", len(table))
        _demand(np.array_equal(table["frame_index"], np.arange(length)), "its frames are not each there exactly once")
        values = {}
        for key in columns:
            size = int(np.prod(self.features[key]["shape"]))
            rows = [np.ravel(row) for row in table[key]]
            _demand(all(len(row) == size for row in rows), f"its {key} does not have {size} numbers in each frame")
            values[key] = np.array(rows, np.float32)
            _demand(np.isfinite(values[key]).all(), f"its {key} has a NaN")
        table = table.astype({"timestamp": float})
        _demand((table["timestamp"] >= 0).all(), "its timestamps are not all times")
        for camera in cameras:
            if self.features[camera]["dtype"] == "video":
                self._check_video(number, camera, table["timestamp"].max())
        instructions = [self._tasks.get(task, "") for task in table["task_index"]]
        return Recording(number, values, instructions, table[["file", "row", "timestamp"]])

    def _check_video(self, number: int, camera: str, last_time: float) -> None:
        try:
            file, begins = self._video(number, camera)
            if file not in self._video_ends:
                self._video_ends[file] = frames.duration(file)
        except _UNREADABLE as error:
            raise DamagedEpisode(f"its video of {camera} is missing or unreadable") from error
        ends = min(self._video_ends[file], self._listed.get(number, {}).get(f"videos/{camera}/to_timestamp", np.inf))
        _demand(begins + last_time + 0.5 / self.fps <= ends, f"its video of {camera} is shorter than its table")

    def _video(self, number: int, camera: str) -> tuple[Path, float]:
        """The file, and the time at which the episode begins in it."""
        template = str(self._info["video_path"])
        if self._version.startswith("v2."):
            chunk = number // self._info["chunks_size"]
            return self.root / template.format(video_key=camera, episode_chunk=chunk, episode_index=number), 0.0
        entry = self._listed[number]
        place = {name: int(entry[f"videos/{camera}/{name}"]) for name in ("chunk_index", "file_index")}
        return self.root / template.format(video_key=camera, **place), entry[f"videos/{camera}/from_timestamp"]

    @functools.cached_property
    def _listed(self) -> dict[int, dict[str, Any]]:
        """What the metadata says of each episode."""
        entries = _json_lines(self.root / "meta/episodes.jsonl")
        for _, table in _readable_tables(self.root / "meta/episodes"):
            entries += table.filter(regex="^(?!stats/)").to_dict("records")
        return {int(entry["episode_index"]): entry for entry in entries if "episode_index" in entry}

    @functools.cached_property
    def _tasks(self) -> dict[int, str]:
        entries = _json_lines(self.root / "meta/tasks.jsonl")
        for _, table in _readable_tables(self.root / "meta/tasks.parquet"):
            entries += (table if "task" in table else table.assign(task=table.index)).to_dict("records")
        worded = (entry for entry in entries if isinstance(entry.get("task"), str) and "task_index" in entry)
        return {int(entry["task_index"]): entry["task"] for entry in worded}


def _demand(condition: object, damage: str) -> None:
    if not condition:
        raise DamagedEpisode(damage)


def _readable_tables(place: Path, columns: list[str] | None = None) -> Iterator[tuple[Path, pd.DataFrame]]:
    """A recorder that crashes leaves its last file without a footer."""
    for file in visible_files(place):
        if file.suffix == ".parquet":
            try:
                yield file, pd.read_parquet(file, columns=columns)
            except _UNREADABLE as error:
                log.warning("Warning: cannot read %s (%s).", file, str(error).splitlines()[0])


def _json_lines(file: Path) -> list[dict[str, Any]]:
    entries = []
    for number, line in enumerate(file.read_bytes().splitlines() if file.is_file() else (), 1):
        try:
            entries.append(dict(json.loads(line.strip() or "{}")))
        except (ValueError, TypeError):
            log.warning("Warning: cannot read line %d of %s.", number, file)
    return entries
