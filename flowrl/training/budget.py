"""Shares an iteration's episodes among a suite's tasks."""

from collections.abc import Sequence
from statistics import mean

import numpy as np

from flowrl.base import seeds
from flowrl.base.errors import require
from flowrl.reports.summary import History
from flowrl.simulation.contract import EnvSpec

_LEAST_EFFORT = 0.33  # for a task that always succeeds; one that always fails gets 1 more
_WINDOW = 3  # iterations
_KEEPING_STREAM = 8  # of training initial states


class Budget:
    """A task gets more the more often it fails. The tasks that are named in `kept` get none."""

    def __init__(self, spec: EnvSpec, kept: Sequence[str]) -> None:
        self._names = spec.task_names
        self._task_count = spec.task_count
        require(
            not kept or spec.task_count > 1,
            "train.keep_tasks needs an env with several tasks. List the kept ones in the env too.",
        )
        self.kept = sorted({task for name in kept for task in self._tasks_called(name)})
        require(len(self.kept) < spec.task_count, "train.keep_tasks names every task. Leave out those to train.")

    def _tasks_called(self, name: str) -> list[int]:
        """lerobot's tasks are named as in libero_object/3, and the first part stands for all that have it."""
        tasks = [task for task, own in enumerate(self._names) if name in (own, own.rpartition("/")[0])]
        require(tasks, f"train.keep_tasks names {name!r}, but the env's tasks are {', '.join(self._names)}.")
        return tasks

    def seeds_to_keep(self, seed: int, episodes: int) -> list[int]:
        """So many for each kept task."""
        tasks = self.kept * episodes
        return seeds.of_tasks(seeds.training_starts(seed, 0, len(tasks), _KEEPING_STREAM), tasks, self._task_count)

    def assign(self, env_seeds: list[int], history: History, rng: np.random.Generator) -> list[int]:
        """As many training seeds, with each task's share of them."""
        if self._task_count == 1:
            return env_seeds
        efforts = np.array([_effort(name, history) for name in self._names])
        efforts[self.kept] = 0
        evenly_spaced = (np.arange(len(env_seeds)) + rng.random()) / len(env_seeds)
        tasks = np.searchsorted(efforts.cumsum() / efforts.sum(), evenly_spaced, side="right")
        return seeds.of_tasks(env_seeds, rng.permutation(tasks).tolist(), self._task_count)


def _effort(task: str, history: History) -> float:
    recent = [point[tag] for point in history[-_WINDOW:] if (tag := f"train_tasks/{task}") in point]
    return _LEAST_EFFORT + 1 - mean(recent or [0.5])
