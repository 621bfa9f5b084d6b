"""The names of the second release whose form has changed since, in terms of today's parts."""

from collections.abc import Sequence
from typing import Any

from lerobot.datasets.lerobot_dataset import LeRobotDataset

from flowrl.algorithms.base import Algorithm, Iteration, Probe, Setup
from flowrl.algorithms.coach import actors, teacher
from flowrl.algorithms.distillation import dataset, distiller
from flowrl.algorithms.distillation.label_loss import Labels
from flowrl.base.products import mkl_lags
from flowrl.data import recordings
from flowrl.legacy.release_0_1 import GraphedSampler
from flowrl.rollout.records import Rollout
from flowrl.training.evaluator import Evaluator

Coach = teacher.Teacher
CoachActor = actors.TeacherActor
coach_inputs = teacher.teacher_inputs
Looks = dataset.Decisions
Witness = dataset.RecordingActor
TeachingConfig = distiller.DistillationConfig
Examiner = Evaluator
fused_kernels_lag = mkl_lags


def open_dataset(name: str, setting: str) -> LeRobotDataset:
    return LeRobotDataset("local/dataset", recordings.open_dataset(name, setting).root)


def read_episodes(theirs: LeRobotDataset, numbers: Sequence[int], stride: int = 1, side: int | None = None) -> Any:
    ours = recordings.open_dataset(str(theirs.root), "dataset")
    logs = {log.episode: log for log in recordings.read_logs(ours)}
    return recordings.read_episodes(ours, [logs[number] for number in numbers], list(ours.cameras), stride, side)


def Replay(setup: Setup, frames: bool, iterations_kept: int) -> dataset.AggregatedDataset:
    """Whether it keeps `frames` now follows from the adapter."""
    cameras = setup.spec.cameras
    return dataset.AggregatedDataset(setup.adapter, cameras, setup.memory, setup.folder, setup.world, iterations_kept)


class Teacher(Algorithm[Rollout]):
    """The base class of algorithms that label stored observations. Those now hold a `Distiller`."""

    def __init__(self, config: TeachingConfig, setup: Setup) -> None:
        self._setup = setup
        self._distiller = distiller.Distiller(config, setup)
        self.sampler = GraphedSampler(setup.policy)
        self.replay = self._distiller.dataset
        self.optimiser = self._distiller.optimiser

    def teach(self, labels: Labels, iteration: Iteration) -> dict[str, float]:
        return self._distiller.distil(labels, iteration)

    def probe(self, rollout: Rollout, iterations: int, episodes: int) -> Probe:
        return self._distiller.probe(rollout, iterations, episodes)

    def saved(self) -> None:
        self.replay.remove_old_files()

    def state_dict(self) -> dict[str, Any]:
        return self._distiller.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._distiller.load_state_dict(state)
