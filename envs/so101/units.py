"""Conversion between MuJoCo's radians and the joint units that lerobot datasets use."""

import functools
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

JOINTS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")
UNITS = ("degrees", "range", "radians")


class JointUnits:
    """An affine map per joint.

    ``degrees`` (lerobot 0.4.4 and later) and ``range`` (-100..100 of each joint's travel, earlier releases) both give
    the gripper as 0..100. ``radians`` leaves all six joints as MuJoCo has them.
    """

    def __init__(self, name: str, limits: np.ndarray) -> None:
        if name not in UNITS:
            raise ValueError(f"Unknown joint units {name!r}. Set units to one of: {', '.join(UNITS)}.")
        self.name = name
        self.limits = limits  # (6, 2), in radians
        low, high = limits.T
        self._scale = np.ones(len(JOINTS))
        self._zero = np.zeros(len(JOINTS))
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


@functools.cache
def arm_units(name: str) -> JointUnits:
    """For the arm with the maker's joint ranges. This needs no MuJoCo."""
    joints = ElementTree.parse(Path(__file__).with_name("arm.xml")).iter("joint")
    ranges = {joint.get("name"): joint.get("range", "").split() for joint in joints}
    return JointUnits(name, np.array([ranges[joint] for joint in JOINTS], float))
