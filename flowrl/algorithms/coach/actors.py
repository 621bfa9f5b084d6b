"""The teacher as an actor: in practice, and at the controls of rendered episodes."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from flowrl.adapters.base import Adapter
from flowrl.algorithms.coach.teacher import Teacher, noise_log_prob, teacher_inputs
from flowrl.algorithms.coach.tuning import EXPLORATION
from flowrl.algorithms.distillation.dataset import AggregatedDataset, Origin, Stored
from flowrl.rollout.actors import Observations, Recorded, sample_normal
from flowrl.simulation.contract import STATE, Guard


@dataclass(frozen=True)
class Practised:
    """The record of a decision in practice: what PPO needs."""

    inputs: np.ndarray
    time_used: np.ndarray  # (1,), as a share of the limit
    residual: np.ndarray  # as sampled
    log_prob: float


def guarded(chunks: Tensor, states: np.ndarray, adapter: Adapter, guard: Guard | None) -> np.ndarray:
    """A teacher's chunks as it plays and teaches them: in the env's units, and within its limits."""
    actions = adapter.to_env_units(chunks, states)
    return guard(actions) if guard else actions


class TeacherActor:
    """Plays without rendering. If it `explores`, it records each decision, and abandons retries that are decided."""

    observes = False
    threads: int | None = 1

    def __init__(self, teacher: Teacher, adapter: Adapter, guard: Guard | None, explores: bool) -> None:
        self._guard = guard
        self._teacher = teacher
        self._adapter = adapter
        self._explores = explores

    def act(self, observations: Observations) -> np.ndarray | Recorded[Practised]:
        inputs = torch.from_numpy(teacher_inputs(observations))
        residual = self._teacher.best_residual(inputs)
        states = observations.seen[STATE]
        if not self._explores:
            return guarded(self._teacher(inputs, residual), states, self._adapter, self._guard)
        noise = sample_normal(observations.exploration_generators, residual.shape[1:])
        residual += noise
        columns = inputs.numpy(), observations.time_used, residual.numpy(), noise_log_prob(noise).tolist()
        actions = guarded(self._teacher(inputs, residual), states, self._adapter, self._guard)
        return Recorded(actions, list(map(Practised, *columns)), self._decided_retries(observations, inputs))

    def _decided_retries(self, observations: Observations, inputs: Tensor) -> list[int]:
        episodes = enumerate(observations.episodes)
        retries = [number for number, episode in episodes if episode.start.snapshot and episode.executed]
        if not retries:
            return []
        values = self._teacher.value_logit(inputs, torch.from_numpy(observations.time_used)).sigmoid().tolist()
        return [number for number in retries if not EXPLORATION.sure < values[number] < 1 - EXPLORATION.sure]


class DrivingActor:
    """Plays with a little noise, and stores each observation for the policy to learn from."""

    observes = True
    threads: int | None = None

    def __init__(self, teacher: Teacher, adapter: Adapter, guard: Guard | None, dataset: AggregatedDataset) -> None:
        self._guard = guard
        self._teacher = teacher
        self._adapter = adapter
        self._dataset = dataset

    def act(self, observations: Observations) -> Recorded[Stored]:
        inputs = teacher_inputs(observations)
        residual = self._teacher.best_residual(torch.from_numpy(inputs))
        residual += EXPLORATION.driving_noise * sample_normal(observations.exploration_generators, residual.shape[1:])
        chunk = self._teacher(torch.from_numpy(inputs), residual)
        records = self._dataset.store(observations.seen, observations.instructions, inputs, Origin.TEACHER, chunk)
        return Recorded(guarded(chunk, observations.seen[STATE], self._adapter, self._guard), records)
