"""The teacher as an actor: in practice, and at the controls of rendered episodes."""

from dataclasses import dataclass

import numpy as np
import torch

from flowrl.adapters.base import Adapter
from flowrl.algorithms.coach.teacher import Teacher, teacher_inputs
from flowrl.algorithms.distillation.dataset import AggregatedDataset, Stored
from flowrl.rollout.actors import Observations, Recorded, draw_normal
from flowrl.simulation.contract import STATE

_DRIVING_NOISE = 0.5  # of that in practice, so that the policy also sees how to recover


@dataclass(frozen=True)
class Practised:
    """The record of a decision in practice: what PPO needs."""

    inputs: np.ndarray
    time_used: np.ndarray  # (1,), as a share of the limit
    residual: np.ndarray  # as sampled


class TeacherActor:
    """Plays without rendering. If it `explores`, it records each decision."""

    looks = False
    threads: int | None = 1

    def __init__(self, teacher: Teacher, adapter: Adapter, explores: bool) -> None:
        self._teacher = teacher
        self._adapter = adapter
        self._explores = explores

    def act(self, observations: Observations) -> np.ndarray | Recorded[Practised]:
        inputs = torch.from_numpy(teacher_inputs(observations))
        residual = self._teacher.best_residual(inputs)
        if self._explores:
            residual += draw_normal(observations.exploration_generators, residual.shape[1:])
        actions = self._adapter.to_env_units(self._teacher(inputs, residual), observations.seen[STATE])
        if not self._explores:
            return actions
        return Recorded(actions, list(map(Practised, inputs.numpy(), observations.time_used, residual.numpy())))


class DrivingActor:
    """Plays with a little noise, and stores each observation for the policy to learn from."""

    looks = True
    threads: int | None = None

    def __init__(self, teacher: Teacher, adapter: Adapter, dataset: AggregatedDataset) -> None:
        self._teacher = teacher
        self._adapter = adapter
        self._dataset = dataset

    def act(self, observations: Observations) -> Recorded[Stored]:
        inputs = teacher_inputs(observations)
        residual = self._teacher.best_residual(torch.from_numpy(inputs))
        residual += _DRIVING_NOISE * draw_normal(observations.exploration_generators, residual.shape[1:])
        chunk = self._teacher(torch.from_numpy(inputs), residual)
        records = self._dataset.store(observations.seen, observations.instructions, inputs, chunk)
        return Recorded(self._adapter.to_env_units(chunk, observations.seen[STATE]), records)
