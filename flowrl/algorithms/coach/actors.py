"""The teacher as an actor: in practice, and at the controls of rendered episodes."""

import numpy as np
import torch
from torch import Tensor

from flowrl.adapters.base import Adapter
from flowrl.algorithms.coach.teacher import Teacher, teacher_inputs
from flowrl.algorithms.distillation.buffer import ObservationBuffer
from flowrl.rollout.actors import Observations, draw_normal
from flowrl.simulation.contract import STATE

_DRIVING_NOISE = 0.5  # of that in practice, so that the policy also sees how to recover


class TeacherActor:
    """If it `explores`, it also records what PPO needs."""

    looks = False
    threads: int | None = 1

    def __init__(self, teacher: Teacher, adapter: Adapter, explores: bool) -> None:
        self._teacher, self._adapter, self._explores = teacher, adapter, explores

    def act(self, observations: Observations) -> np.ndarray:
        inputs = torch.from_numpy(teacher_inputs(observations))
        residual = self._teacher.best_residual(inputs)
        if self._explores:
            residual += draw_normal(observations.exploration_generators, residual.shape[1:])
            observed = np.hstack([inputs.numpy(), observations.time_used])
            for episode, noted, drawn in zip(observations.episodes, observed, residual.numpy(), strict=True):
                episode.observed.append(noted)
                episode.chosen.append(drawn)
        return _in_env_units(self._teacher(inputs, residual), observations, self._adapter)


class DrivingActor:
    """Plays with a little noise, and stores each observation for the policy to learn from."""

    looks = True
    threads: int | None = None

    def __init__(self, teacher: Teacher, adapter: Adapter, buffer: ObservationBuffer) -> None:
        self._teacher, self._adapter, self._buffer = teacher, adapter, buffer

    def act(self, observations: Observations) -> np.ndarray:
        inputs = teacher_inputs(observations)
        residual = self._teacher.best_residual(torch.from_numpy(inputs))
        residual += _DRIVING_NOISE * draw_normal(observations.exploration_generators, residual.shape[1:])
        chunk = self._teacher(torch.from_numpy(inputs), residual)
        self._buffer.record(observations.episodes, observations.seen, observations.instructions, chunk, inputs)
        return _in_env_units(chunk, observations, self._adapter)


def _in_env_units(chunk: Tensor, observations: Observations, adapter: Adapter) -> np.ndarray:
    adapter.preprocess({STATE: observations.seen[STATE]}, observations.instructions)  # relative actions need the state
    return adapter.postprocess(chunk.to(adapter.device))
