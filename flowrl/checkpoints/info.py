"""What is known of a checkpoint before its weights are read."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flowrl.checkpoints.checkpoint import read_config
from flowrl.checkpoints.dataset import TrainingData, training_data
from flowrl.checkpoints.locate import locate


@dataclass(frozen=True)
class CheckpointInfo:
    folder: Path
    config: Any  # lerobot's
    training_data: TrainingData

    @classmethod
    def resolve(cls, path: str | None, revision: str | None = None, stats: str | None = None) -> "CheckpointInfo":
        folder = locate(path, revision)
        return cls(folder, read_config(folder), training_data(folder, stats))
