"""The parts of a MuJoCo scene: the arm, and containers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

CUBE_HALF = 0.0125
WALL = 0.002  # half the thickness of a container's side
COLORS = {"red": (0.85, 0.1, 0.1, 1.0), "blue": (0.1, 0.25, 0.9, 1.0)}


def arm_spec() -> mujoco.MjSpec:
    """The arm on an empty table."""
    return mujoco.MjSpec.from_file(str(Path(__file__).with_name("arm.xml")))


def add_container(body: Any, radius: float, height: float, rgba: Sequence[float], mass: float | None = None) -> None:
    """Eight sides and a floor. Without a `mass` it is fixed, and what lies in it lies on the table."""
    floor = {"mass": mass / 9} if mass else {"contype": 0, "conaffinity": 0}
    body.add_geom(type=mujoco.mjtGeom.mjGEOM_CYLINDER, size=(radius, 0.002 if mass else 0.0005, 0), rgba=rgba, **floor)
    for angle in np.arange(8) * np.pi / 4:
        body.add_geom(
            pos=(radius * np.cos(angle), radius * np.sin(angle), height / 2),
            quat=yaw_quat(angle),
            size=(WALL, radius * np.tan(np.pi / 8) + 0.001, height / 2),
            rgba=rgba,
            mass=(mass or 1) / 9,
        )


def add_open_box(body: Any, size: Sequence[float], rgba: Sequence[float], mass: float | None = None) -> None:
    """A rectangular container with this outer `size`. Its floor is as `add_container`'s."""
    x, y, z = np.divide(size, 2)
    floor = {"mass": mass / 5} if mass else {"contype": 0, "conaffinity": 0}
    thickness = 0.001 if mass else 0.0005
    body.add_geom(pos=(0, 0, thickness), size=(x - WALL, y - WALL, thickness), rgba=rgba, **floor)
    for sign in (-1, 1):
        body.add_geom(pos=(sign * (x - WALL), 0, z), size=(WALL, y, z), rgba=rgba, mass=(mass or 1) / 5)
        body.add_geom(pos=(0, sign * (y - WALL), z), size=(x, WALL, z), rgba=rgba, mass=(mass or 1) / 5)


def yaw_quat(yaw: float) -> tuple[float, float, float, float]:
    return (np.cos(yaw / 2), 0.0, 0.0, np.sin(yaw / 2))
