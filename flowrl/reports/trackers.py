"""Loggers for trackio and Weights & Biases, which have one interface. Their own variables say where they log to."""

import os
import secrets
import tempfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from flowrl.base.errors import FlowRLError, require_package
from flowrl.base.files import write_atomically


class _Tracker:
    """A run's folder holds its id, so a resumed run goes on in the same curves, and a new one does not."""

    _run: Any
    _video: Any

    def __init__(self, folder: Path, steps: range) -> None:
        settings = folder / "config.yaml"
        self._settings = yaml.safe_load(settings.read_bytes()) if settings.exists() else {}
        file = folder / "tracker_id"
        if not steps.start:
            write_atomically(file, secrets.token_hex(4))
        by_its_path = f"{zlib.crc32(os.fsencode(folder.resolve())):08x}"  # for a run that has no such file
        self._name = f"{folder.name}-{file.read_text().strip() if file.exists() else by_its_path}"
        self._films = tempfile.TemporaryDirectory()

    def add_scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        self._run.log({tag: float(value) for tag, value in scalars.items()}, step=step)

    def add_gif(self, step: int, tag: str, gif: bytes) -> None:
        file = Path(self._films.name, f"{step}.gif")
        file.write_bytes(gif)
        self._run.log({tag: self._video(str(file), format="gif")}, step=step)

    def close(self) -> None:
        self._run.finish()
        self._films.cleanup()


class Trackio(_Tracker):
    def __init__(self, folder: Path, steps: range) -> None:
        trackio = require_package("trackio", "trackio")
        super().__init__(folder, steps)
        self._run = trackio.init("flowrl", self._name, config=self._settings, resume="allow", embed=False)
        self._video = lambda file, format: trackio.Video(file)


class WandB(_Tracker):
    def __init__(self, folder: Path, steps: range) -> None:
        wandb = require_package("wandb", "wandb")
        super().__init__(folder, steps)
        project = os.environ.get("WANDB_PROJECT", "flowrl")
        identity = self._name[-8:]
        try:
            self._run = wandb.init(
                project=project, name=self._name, id=identity, dir=folder, config=self._settings, resume="allow"
            )
        except wandb.errors.Error as error:
            raise FlowRLError(f"wandb cannot start: {error}\nRun `wandb login`, or set WANDB_MODE=offline.") from error
        self._video = wandb.Video
