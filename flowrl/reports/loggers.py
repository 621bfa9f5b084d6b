"""What a logger is, and the one for the terminal."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Protocol

from tqdm import tqdm

_SHOWN = {
    "train/success": "success",
    "coach/success": "teacher",
    "reward/model_success": "model says",
    "held_out/success": "validation",
}


class Logger(Protocol):
    """Steps are iterations. Only the first rank has loggers."""

    def add_scalars(self, step: int, scalars: Mapping[str, float]) -> None: ...

    def add_gif(self, step: int, tag: str, gif: bytes) -> None: ...

    def close(self) -> None: ...


OpenLogger = Callable[[Path, range], Logger]
"""Given the run's folder and the steps to come. Any of those that a killed run has logged are superseded."""


class ProgressBar:
    def __init__(self, folder: Path, steps: range) -> None:
        self._bar = tqdm(desc="Training", total=steps.stop - 1, initial=max(steps.start - 1, 0), unit="iteration")
        self._shown: dict[str, str] = {}

    def add_scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        self._shown |= {label: f"{scalars[name]:.0%}" for name, label in _SHOWN.items() if name in scalars}
        self._bar.set_postfix(self._shown, refresh=False)
        if step:
            self._bar.update()
        else:
            self._bar.reset()  # the time left should not include the evaluation before training

    def add_gif(self, step: int, tag: str, gif: bytes) -> None:
        pass

    def close(self) -> None:
        self._bar.close()
