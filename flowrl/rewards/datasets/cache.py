"""A dataset's scores on disk: a folder named by what they depend on, with one file per episode."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from flowrl.base.errors import require
from flowrl.base.files import write_atomically
from flowrl.rewards.datasets.episodes import Episodes
from flowrl.rewards.scorer import Scores

FORMAT_VERSION = 1


class ScoreCache:
    """`key` holds everything that the scores depend on. Files are written whole or not at all."""

    def __init__(self, root: Path, key: dict[str, Any], episodes: Episodes) -> None:
        self._key = {"format_version": FORMAT_VERSION} | key
        self._episodes = episodes
        self.folder = root / hashlib.sha256(json.dumps(self._key, sort_keys=True).encode()).hexdigest()[:16]
        (self.folder / "episodes").mkdir(parents=True, exist_ok=True)

    def begin(self) -> list[int]:
        """The episodes that are still to be scored. A damaged file counts as absent."""
        write_atomically(self.folder / "key.json", self._key)
        return [episode for episode in self._episodes.numbers if self._read(episode) is None]

    def write(self, episode: int, scores: Scores) -> None:
        record = {
            "episode": episode,
            "frames": self._episodes.scored_frames(episode),
            "success": scores.success.tolist(),
            "progress": None if scores.progress is None else scores.progress.tolist(),
        }
        write_atomically(self._file(episode), record)

    def read_all(self) -> list[Scores]:
        """Every episode's scores, after checking that each is there exactly once."""
        found = {episode: self._read(episode) for episode in self._episodes.numbers}
        missing = [episode for episode, scores in found.items() if scores is None]
        require(
            not missing,
            f"{self.folder} lacks {len(missing)} episodes, from {missing[:1]} on. Put `cache` where all ranks see it, "
            "and repeat the command.",
        )
        strays = sorted(set(self.folder.glob("episodes/[!.]*")) - set(map(self._file, found)))
        require(not strays, f"{' and '.join(map(str, strays[:3]))} is no episode's own file. Remove it.")
        return [scores for scores in found.values() if scores is not None]

    def _read(self, episode: int) -> Scores | None:
        frames = self._episodes.scored_frames(episode)
        try:
            record = json.loads(self._file(episode).read_bytes())
            success, progress = (
                None if record[name] is None else np.array(record[name], float).reshape(len(frames))
                for name in ("success", "progress")
            )
            if success is None or (record["episode"], record["frames"]) != (episode, frames):
                return None
        except (FileNotFoundError, ValueError, LookupError, TypeError):
            return None
        return scores if (scores := Scores(success, progress)).finite else None

    def _file(self, episode: int) -> Path:
        return self.folder / "episodes" / f"{episode:06d}.json"
