"""What the arm has to be told about a task. `FileTask` is the implementation for YAML files."""

from typing import TYPE_CHECKING, Protocol

import mujoco
import numpy as np

if TYPE_CHECKING:
    from flowrl.envs.so101.env import SO101Env
    from flowrl.envs.so101.expert import Waypoint


class Task(Protocol):
    instruction: str
    steps: int

    def add_objects(self, spec: mujoco.MjSpec) -> None:
        """Each is a named child of the world: loose, with a free joint of its name, or a mocap body."""

    def place_objects(self, env: "SO101Env") -> None:
        """Sample an initial state from ``env.np_random``, and ``env.put`` each object there."""

    def choose(self, env: "SO101Env") -> tuple[str, str]:
        """Sample this episode's object to move, and its instruction."""

    def color_of(self, name: str) -> str: ...

    def goal_met(self, env: "SO101Env") -> bool:
        """Whether the goal holds now. `HOLD_STEPS` such steps in a row are a success."""

    def goal(self, env: "SO101Env") -> np.ndarray:
        """Where the object to move should go."""

    def other_state(self, env: "SO101Env") -> list[np.ndarray]:
        """What the coach has to know besides that object and its goal, scaled to about 1."""

    def waypoints(self, env: "SO101Env", rng: np.random.Generator, aim_error: float) -> "list[Waypoint]":
        """The scripted expert's plan, from a fresh start."""
