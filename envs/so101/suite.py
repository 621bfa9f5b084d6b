"""Several SO-101 tasks as one env, whose seed also picks the task."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from flowrl.envs import file_of_task, name_of_task
from flowrl.envs.so101.env import Observation, SO101Env
from flowrl.envs.so101.tasks.task_file import read_task
from flowrl.envs.suite import Suite

_STATE_SIZE = 256


class SO101Suite(Suite):
    """Each of the `tasks` is an included task's name or a task file; `options` are `SO101Env`'s.

    Whatever is not defined here is the present task's.
    """

    metadata = SO101Env.metadata

    def __init__(self, tasks: Sequence[str], **options: Any) -> None:
        self._files: list[Path] = [file_of_task(task) for task in tasks]
        self.member = functools.cache(lambda number: SO101Env(str(self._files[number]), **options))
        """The env of the task with this number."""
        self._env: SO101Env = self.member(0)
        self.name_tasks([name_of_task(task) for task in tasks])
        self.render_on_step = self.render_on_reset = True
        self.metadata = self._env.metadata
        self.render_mode = self._env.render_mode
        self.action_space = self._env.action_space
        self.observation_space = self._env.observation_space
        self._max_episode_steps = max(read_task(file).steps for file in self._files)
        self._steps_left = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_env"), name)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Observation, dict]:
        self._env = self.member(self.choose_task(seed))
        self._steps_left = self._env._max_episode_steps
        self._env.render_on_reset = self.render_on_reset
        return self._env.reset(seed=seed)

    def step(self, action: np.ndarray) -> tuple[Observation, float, bool, bool, dict]:
        self._env.render_on_step = self.render_on_step
        observation, reward, terminated, _, info = self._env.step(action)
        self._steps_left -= 1
        return observation, reward, terminated, self._steps_left <= 0, info

    def render(self) -> Any:
        return self._env.render()

    def close(self) -> None:
        self.member.cache_clear()
        self._env.close()

    def privileged_state(self) -> np.ndarray:
        return self.padded(self._env.privileged_state(), _STATE_SIZE, "Train on it alone.")

    def try_task(self) -> list[str]:
        return [warning for env in self._members() for warning in env.try_task()]

    @property
    def task_descriptions(self) -> list[str]:
        return [instruction for env in self._members() for instruction in env.task_descriptions]

    def _members(self) -> list[SO101Env]:
        return [self.member(number) for number in range(self.task_count)]
