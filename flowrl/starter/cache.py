"""Keeps a build's finished stages, so that the same command goes on where it stopped."""

import contextlib
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from flowrl.base.errors import require
from flowrl.base.files import locked, sync, write_atomically, writing
from flowrl.checkpoints.locate import read_json

_WORK = ".unfinished"


class BuildCache:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def load(self, name: str) -> Any:
        """What was last saved under this name, or None."""
        file = self.folder / f"{name}.pt"
        return torch.load(file, map_location="cpu", weights_only=True) if file.exists() else None

    def save(self, name: str, content: object) -> None:
        partial = self.folder / "partial"
        with writing(self.folder):
            torch.save(content, partial)
            sync(partial)
        partial.replace(self.folder / f"{name}.pt")


def is_unfinished(folder: Path) -> bool:
    return (folder / _WORK).is_dir()


@contextlib.contextmanager
def open_cache(folder: Path, settings: Mapping[str, object]) -> Iterator[BuildCache]:
    """A cache inside `folder`, which is removed once the build has ended well."""
    work = folder / _WORK
    work.mkdir(exist_ok=True)
    with locked(work, f"Another build is using {folder}. Wait for it, or choose another dir."):
        if not (work / "settings.json").exists():
            write_atomically(work / "settings.json", dict(settings))
        changed = [f"{key}={old}" for key, old in read_json(work / "settings.json").items() if settings[key] != old]
        require(not changed, f"{folder} holds an unfinished build with {' '.join(changed)}. Use that, or another dir.")
        yield BuildCache(work)
    shutil.rmtree(work)
