"""The coach's names in the second release, in terms of today's parts."""

from typing import Any

from flowrl.algorithms.base import Algorithm, Iteration, Probe, Setup
from flowrl.algorithms.coach import actors, teacher
from flowrl.algorithms.distillation import buffer, distiller
from flowrl.algorithms.distillation.label_loss import Labels
from flowrl.rollout.records import Rollout

Coach = teacher.Teacher
CoachActor = actors.TeacherActor
coach_inputs = teacher.teacher_inputs
Looks = buffer.Decisions
Replay = buffer.ObservationBuffer
Witness = buffer.RecordingActor
TeachingConfig = distiller.DistillationConfig


class Teacher(Algorithm[Rollout]):
    """The base class of algorithms that label stored observations. Those now hold a `Distiller`."""

    def __init__(self, config: TeachingConfig, setup: Setup) -> None:
        self._setup, self._distiller = setup, distiller.Distiller(config, setup)
        self.sampler, self.replay = self._distiller.sampler, self._distiller.buffer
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
