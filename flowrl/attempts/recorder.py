"""Writes one episode for each attempt."""

from typing import Any

import numpy as np
from lerobot.utils.constants import ACTION, DONE, OBS_STR, SUCCESS
from lerobot.utils.feature_utils import build_dataset_frame

from flowrl.data.dataset import INTERVENTION

CHECKPOINT = "checkpoint"  # 0 for policy.path, and 1 for the other
_FLAG = {"dtype": "bool", "shape": (1,), "names": None}
COLUMNS = {INTERVENTION: _FLAG, SUCCESS: _FLAG, DONE: _FLAG, CHECKPOINT: _FLAG | {"dtype": "int64"}}


class Recorder:
    """It holds the latest frame back, since the last one carries the outcome."""

    def __init__(self, dataset: Any, features: dict[str, Any], task: str, checkpoint: int) -> None:
        self._dataset = dataset
        self._features = features
        self._constants = {"task": task, CHECKPOINT: np.array([checkpoint])}
        self._latest: dict[str, Any] | None = None
        self.frames = 0
        self.was_taken_over = False

    def add(self, observation: dict[str, Any], action: dict[str, float], by_hand: bool) -> None:
        self._write(None)
        self._latest = build_dataset_frame(self._features, observation, prefix=OBS_STR)
        self._latest |= build_dataset_frame(self._features, action, prefix=ACTION)
        self._latest[INTERVENTION] = np.array([by_hand])
        self.frames += 1
        self.was_taken_over |= by_hand

    def save(self, success: bool | None) -> None:
        """With None, the attempt is kept without an outcome."""
        if self._latest:
            self._write(success)
            self._dataset.save_episode()

    def discard(self) -> None:
        self._dataset.clear_episode_buffer()

    def _write(self, success: bool | None) -> None:
        if self._latest:
            outcome = {SUCCESS: np.array([bool(success)]), DONE: np.array([success is not None])}
            self._dataset.add_frame(self._latest | self._constants | outcome)
