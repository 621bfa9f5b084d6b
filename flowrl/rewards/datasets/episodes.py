"""A dataset as episodes for a reward model, with their outcomes where it records them."""

from pathlib import Path
from typing import Any

from lerobot.utils.constants import SUCCESS

from flowrl.base.errors import require
from flowrl.data.dataset import Dataset
from flowrl.data.recordings import read_labels
from flowrl.rewards.scorer import Frames, camera_name


class Episodes:
    """`name` is a folder or a hub id. Of each sound episode, every `stride`-th frame and the last are scored."""

    def __init__(self, name: str, stride: int) -> None:
        self._dataset = dataset = Dataset(name, "dataset")
        self._stride = stride
        self.root = dataset.root
        require(dataset.cameras, f"{self.root} has no camera. Name a dataset with images or video.")
        columns = [SUCCESS] if SUCCESS in dataset.features else []
        self._recordings = {each.number: each for each in dataset.recordings(columns, list(dataset.cameras))}
        self.numbers = list(self._recordings)

    def __len__(self) -> int:
        return len(self.numbers)

    def identity(self) -> dict[str, Any]:
        return {"fingerprint": self._dataset.fingerprint, "stride": self._stride}

    def scored_frames(self, episode: int) -> list[int]:
        last = len(self._recordings[episode]) - 1
        return [*range(0, last, self._stride), last]

    def read(self, episode: int) -> tuple[Frames, str]:
        recording = self._recordings[episode]
        steps = self.scored_frames(episode)
        clips = {camera_name(key): self._dataset.frames(recording, key, steps) for key in self._dataset.cameras}
        return clips, recording.instructions[0]

    def labels(self, file: str | None) -> list[bool | None]:
        """From a JSON file like ``{"0": true, "3": false}``, or else from any true frame of ``next.success``."""
        if file is None:
            flags = [each.columns.get(SUCCESS) for each in self._recordings.values()]
            return [None if each is None else bool(each.any()) for each in flags]
        given = read_labels(Path(file).expanduser(), self.numbers[-1])
        return list(map(given.get, self.numbers))
