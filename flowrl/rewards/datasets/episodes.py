"""A `LeRobotDataset` as episodes for a reward model, with their outcomes where it records them."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.utils.constants import SUCCESS

from flowrl.base.errors import FlowRLError, require
from flowrl.base.files import fingerprint
from flowrl.checkpoints.locate import download, read_json
from flowrl.rewards.scorer import Frames, camera_name


class Episodes:
    """`name` is a folder or a hub id. Of each episode, every `stride`-th frame and the last are scored."""

    def __init__(self, name: str, stride: int) -> None:
        self.root = Path(name).expanduser()
        self._stride = stride
        if not self.root.exists():
            self.root = download(name, repo_type="dataset")
        info = self.root / "meta/info.json"
        require(info.is_file(), f"{info} is missing. Name a LeRobotDataset's folder, the one that holds meta/.")
        count = read_json(info).get("total_episodes")
        require(count, f"{self.root} has no episodes. Record some, or name another dataset.")
        try:
            self._dataset = LeRobotDataset("local/scored", self.root)
        except Exception as error:
            raise FlowRLError(
                f"lerobot cannot read {self.root} ({type(error).__name__}: {error}). Copy it again, or convert it to "
                "the present dataset format."
            ) from error
        require(self._dataset.meta.camera_keys, f"{self.root} has no camera. Name a dataset with images or video.")
        self._rows = self._find_rows(count)

    def _find_rows(self, count: Any) -> list[range]:
        """Each episode's rows, which have to be where the metadata says, all of them and once."""
        table = self._dataset.meta.episodes
        rows = list(map(range, table["dataset_from_index"], table["dataset_to_index"]))
        owners = self._column("episode_index")
        expected = np.repeat(np.arange(len(rows)), list(map(len, rows)))
        require(
            list(table["episode_index"]) == list(range(count)) and all(rows) and np.array_equal(owners, expected),
            f"{self.root} does not hold each of its {count} episodes exactly once. Copy or record it again.",
        )
        return rows

    def __len__(self) -> int:
        return len(self._rows)

    def identity(self) -> dict[str, Any]:
        parts = [self.root / name for name in ("meta", "data", "videos") if (self.root / name).exists()]
        return {"fingerprint": fingerprint(parts), "stride": self._stride}

    def scored_frames(self, episode: int) -> list[int]:
        last = len(self._rows[episode]) - 1
        return [*range(0, last, self._stride), last]

    def read(self, episode: int) -> tuple[Frames, str]:
        try:
            items = [self._dataset[self._rows[episode][frame]] for frame in self.scored_frames(episode)]
        except Exception as error:
            raise FlowRLError(f"Cannot read episode {episode} of {self.root}: {error}. Copy it again.") from error
        images = {key: torch.stack([item[key] for item in items]) for key in self._dataset.meta.camera_keys}
        images = {
            key: (255 * clip).round().byte() if clip.is_floating_point() else clip for key, clip in images.items()
        }
        return {camera_name(key): clip.permute(0, 2, 3, 1).numpy() for key, clip in images.items()}, items[0]["task"]

    def labels(self, file: str | None) -> list[bool | None]:
        """From a JSON file like ``{"0": true, "3": false}``, or else from any true frame of ``next.success``."""
        if file is not None:
            given = read_json(Path(file).expanduser())
            names = [str(episode) for episode in range(len(self))]
            known = set(names)
            wrong = {key: value for key, value in given.items() if key not in known or value not in (False, True)}
            require(
                not wrong,
                f"{file} has {dict(list(wrong.items())[:3])}. Give true or false for episodes "
                f"from 0 to {len(self) - 1}.",
            )
            return [bool(given[name]) if name in given else None for name in names]
        if SUCCESS not in self._dataset.features:
            return [None] * len(self)
        flags = self._column(SUCCESS)
        return [bool(flags[rows.start : rows.stop].any()) for rows in self._rows]

    def _column(self, name: str) -> np.ndarray:
        return np.array(self._dataset.hf_dataset.with_format(None)[name][:])
