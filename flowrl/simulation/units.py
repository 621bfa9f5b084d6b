"""Conversion between radians and the joint units of lerobot's servo arms."""

from collections.abc import Mapping, Sequence

import numpy as np

from flowrl.base.errors import require_choice

UNITS = ("degrees", "range", "radians")


class JointUnits:
    """An affine map per joint. `ranges` has each joint's two ends in radians, with the gripper last.

    ``degrees`` (lerobot 0.4.4 and later) and ``range`` (-100..100 of each joint's travel, before that) both give the
    gripper as 0..100. ``radians`` leaves all joints as they are.
    """

    def __init__(self, name: str, ranges: Mapping[str, Sequence[float]]) -> None:
        require_choice("env.units", name, UNITS)
        self.name = name
        self.ranges = ranges
        self.joints = tuple(ranges)
        self.limits = np.array(list(ranges.values()))  # (joints, 2)
        low, high = self.limits.T
        self._scale = np.ones(len(ranges))
        self._zero = np.zeros(len(ranges))
        if name == "degrees":
            self._scale[:] = 180 / np.pi
        elif name == "range":
            self._scale = 200 / (high - low)
            self._zero = (high + low) / 2
        if name != "radians":
            self._scale[-1] = 100 / (high[-1] - low[-1])
            self._zero[-1] = low[-1]

    def from_radians(self, angles: np.ndarray) -> np.ndarray:
        return ((angles - self._zero) * self._scale).astype(np.float32)

    def to_radians(self, values: np.ndarray) -> np.ndarray:
        return values / self._scale + self._zero

    def spans(self, angles: np.ndarray) -> np.ndarray:
        """Differences between angles, in these units."""
        return angles * self._scale

    def named(self, name: str) -> "JointUnits":
        """Other units of the same arm."""
        return JointUnits(name, self.ranges)
