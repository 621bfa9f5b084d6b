"""What all envs with several tasks share."""

from collections.abc import Sequence

import gymnasium
import numpy as np

from flowrl.base.errors import require


class Suite(gymnasium.Env):
    """Seeds go round the tasks in turn."""

    def name_tasks(self, names: Sequence[str]) -> None:
        self.task_names = list(names)
        self.task_count = len(names)
        self.task = names[0]

    def choose_task(self, seed: int | None) -> int:
        """At the start of an episode. Returns the task's number."""
        gymnasium.Env.reset(self, seed=seed)
        number = int(self.np_random.integers(self.task_count)) if seed is None else seed % self.task_count
        self.task = self.task_names[number]
        return number

    def padded(self, state: np.ndarray, size: int, remedy: str) -> np.ndarray:
        """The tasks have different objects, and their simulator states have to be of one size."""
        require(
            len(state) <= size,
            f"{self.task} has {len(state):,} numbers of simulator state, and there is room for {size:,}. {remedy}",
        )
        return np.pad(state, (0, size - len(state)))
