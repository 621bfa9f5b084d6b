"""Between the policy and the joints: lerobot's cap, wrong zeros, noisy readings, backlash and late commands."""

from collections import deque
from dataclasses import dataclass, field

import numpy as np

from flowrl.envs.so101.units import JOINTS


def capped(commands: np.ndarray, angles: np.ndarray, cap: np.ndarray | None) -> np.ndarray:
    """As lerobot's `max_relative_target` leaves them, for one episode or for many."""
    return commands if cap is None else np.minimum(np.maximum(commands, angles - cap), angles + cap)


def follow(targets: np.ndarray, arrived: np.ndarray, backlash: float) -> np.ndarray:
    """The joints' next targets, of one episode or of many. They stay while a command moves within the backlash."""
    return np.minimum(np.maximum(targets, arrived - backlash / 2), arrived + backlash / 2) if backlash else arrived


@dataclass
class Servos:
    """For one episode. Angles are radians."""

    offsets: np.ndarray = field(default_factory=lambda: np.zeros(len(JOINTS)))  # true minus reported
    delay: int = 0  # steps
    noise: float = 0.0  # the std of a reading
    rng: np.random.Generator = field(default_factory=np.random.default_rng)
    backlash: float = 0.0  # how far a command has to reverse before the joint follows

    def hold(self, angles: np.ndarray) -> None:
        self._target = angles.copy()
        self._on_the_way = deque([angles.copy()] * self.delay)
        self._error = self._sample_error()

    def pass_on(self, command: np.ndarray) -> np.ndarray:
        """The target that reaches the joints in this step."""
        self._error = self._sample_error()  # here, so that reading twice changes nothing
        self._on_the_way.append(command + self.offsets)
        self._target = follow(self._target, self._on_the_way.popleft(), self.backlash)
        return self._target

    def read(self, angles: np.ndarray) -> np.ndarray:
        return angles - self._error

    def errors(self, steps: int) -> np.ndarray:
        """What `read` subtracts now, and would after each of so many steps. This uses the generator up."""
        if not self.noise:
            return np.broadcast_to(self.offsets, (steps + 1, len(JOINTS)))
        return np.vstack([self._error, self.offsets + self.rng.normal(0, self.noise, (steps, len(JOINTS)))])

    def _sample_error(self) -> np.ndarray:
        return self.offsets + self.rng.normal(0, self.noise, len(JOINTS)) if self.noise else self.offsets
