"""Where a dataset is, and what a checkpoint was trained on. Its own config inherits its base's shapes."""

import contextlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from lerobot.datasets.compute_stats import get_feature_stats
from lerobot.utils.constants import ACTION, HF_LEROBOT_HOME, HF_LEROBOT_HUB_CACHE, OBS_STATE
from pydantic import TypeAdapter, ValidationError

from flowrl.base.errors import FlowRLError, require
from flowrl.base.files import visible_files, write_atomically
from flowrl.checkpoints.locate import download, read_json

_FILE = "trained_on.json"
INFO = "meta/info.json"
_FORMAT_TAGS = ("v3.0", "v2.1", "v2.0")  # lerobot reads the newest of these, and not the main branch


@dataclass(frozen=True)
class TrainingData:
    """The profile of a dataset, or of an env that a policy has practised in. What is not known is empty."""

    fps: float | None = None
    image_sizes: tuple[tuple[int, int], ...] = ()  # (height, width)
    joints: tuple[str, ...] = ()  # in the order of the actions
    instructions: tuple[str, ...] = ()
    first_states: tuple[tuple[float, ...], ...] = ()  # the lowest and the highest that an episode began with
    steps: int | None = None  # of a typical episode

    def save(self, checkpoint: Path) -> None:
        write_atomically(checkpoint / _FILE, asdict(self))

    @classmethod
    def saved_in(cls, checkpoint: Path) -> "TrainingData | None":
        """What flowrl noted, if it wrote this checkpoint."""
        file = checkpoint / _FILE
        try:
            return TypeAdapter(cls).validate_python(read_json(file)) if file.is_file() else None
        except ValidationError as error:
            raise FlowRLError(f"{file} is damaged. Restore or delete it.") from error


def locate_dataset(name: str, title: str, **download_options: Any) -> Path:
    """The folder of the dataset that any setting names: a local one, or a hub id, perhaps with an ``@revision``."""
    folder = Path(name).expanduser()
    could_be_an_id = name.count("/") == 1 and not name.startswith((".", "/", "~")) and not folder.exists()
    if could_be_an_id and (HF_LEROBOT_HOME / name / INFO).is_file():  # where lerobot-record writes
        return HF_LEROBOT_HOME / name
    if could_be_an_id and not folder.parent.exists():
        folder = _download(name, repo_type="dataset", cache_dir=HF_LEROBOT_HUB_CACHE, **download_options)
    info = folder / INFO
    require(info.is_file(), f"{title}: {info} is missing. Name a LeRobotDataset's folder, the one that holds meta/.")
    return folder


def _download(name: str, **options: Any) -> Path:
    for tag in _FORMAT_TAGS:
        with contextlib.suppress(FlowRLError):
            return download(name, tag, **options)
    return download(name, "main", **options)


def training_dataset(checkpoint: Path, stats: str | None = None) -> Path | None:
    """Where, on this machine, the dataset is that `stats` names, or that lerobot-train recorded."""
    record = checkpoint / "train_config.json"
    used = read_json(record).get("dataset") or {} if record.is_file() else {}
    places = [_local_places(*stats.split("@", 1))] if stats else []
    for name in filter(None, (used.get("root"), used.get("repo_id"))):
        places.append([root / (used.get("subfolder") or "") for root in _local_places(name, used.get("revision"))])
    return next((root for roots in places for root in roots if (root / INFO).is_file()), None)


def _local_places(name: str, revision: str | None = None) -> list[Path]:
    downloads = HF_LEROBOT_HUB_CACHE / f"datasets--{name.replace('/', '--')}"
    refs = (downloads / "refs" / each for each in ([revision] if revision else [*_FORMAT_TAGS, "main"]))
    commits = [ref.read_text() for ref in refs if ref.is_file()]
    snapshots = [downloads / "snapshots" / commit for commit in (*commits, *filter(None, [revision]))]
    return [Path(name).expanduser(), HF_LEROBOT_HOME / name, *snapshots]


def dataset_stats(name: str) -> dict[str, dict[str, Any]]:
    """Of a dataset, or in a JSON file. Those of format 2.1 have no such file, so they come from the rows."""
    for file in (Path(name).expanduser(), Path(name, "meta/stats.json").expanduser()):
        if file.is_file():
            return read_json(file)
    title = f"policy.stats={name}"
    file = locate_dataset(name, title, allow_patterns=["meta/*"]) / "meta/stats.json"
    if file.is_file():
        return read_json(file)
    files = visible_files(locate_dataset(name, title, allow_patterns=["meta/*", "data/*"]) / "data")
    try:
        rows = pd.concat(pd.read_parquet(file, columns=[OBS_STATE, ACTION]) for file in files)
        columns = {key: np.stack(rows[key]) for key in rows}
    except (OSError, ValueError) as error:
        raise FlowRLError(f"{title} has no meta/stats.json, and its rows are unreadable. Copy it again.") from error
    return {key: get_feature_stats(values, axis=0, keepdims=False) for key, values in columns.items()}
