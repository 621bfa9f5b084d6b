"""What is known of a checkpoint before its weights are read."""

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lerobot.utils.constants import ACTION, OBS_STATE

from flowrl.adapters.settings import PolicyConfig
from flowrl.base.errors import FlowRLError
from flowrl.checkpoints.checkpoint import read_config
from flowrl.checkpoints.dataset import TrainingData, training_dataset
from flowrl.checkpoints.locate import locate
from flowrl.data.agreement import profile_of
from flowrl.data.dataset import Dataset
from flowrl.data.recordings import read_trajectories


@dataclass(frozen=True)
class CheckpointInfo:
    folder: Path
    config: Any  # lerobot's
    training_data: TrainingData

    @classmethod
    def resolve(cls, policy: PolicyConfig) -> "CheckpointInfo":
        folder = locate(policy.path, policy.revision)
        return cls(folder, read_config(folder), training_data(folder, policy.stats))


def training_data(checkpoint: Path, stats: str | None = None) -> TrainingData:
    """It is empty unless flowrl wrote the checkpoint, or its dataset is on this machine."""
    known = TrainingData.saved_in(checkpoint) or TrainingData()
    if root := training_dataset(checkpoint, stats):
        with contextlib.suppress(FlowRLError):  # only its metadata may have been downloaded
            dataset = Dataset(str(root), "the policy's dataset", sample=True)
            known = profile_of(dataset, [])
            if {ACTION, OBS_STATE} <= dataset.features.keys():
                known = profile_of(dataset, read_trajectories(dataset))
    return known
