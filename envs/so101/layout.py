"""Where the gripper and the objects are, and what touches what, as MuJoCo's sensors report it.

Every array here may have leading axes, so the same code serves one step of one env and many steps of many.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import mujoco
import numpy as np

from flowrl.envs.so101.extents import Extent
from flowrl.envs.so101.kinematics import GRASP_POINT

_GRIPPER = "gripper"
_PADS = ("fixed_pad", "moving_pad")
_KINDS = mujoco.mjtSensor
_POSE = (_KINDS.mjSENS_FRAMEPOS, _KINDS.mjSENS_FRAMEXAXIS, _KINDS.mjSENS_FRAMEYAXIS, _KINDS.mjSENS_FRAMEZAXIS)
# A contact sensor's parameters are what it reports, how it joins several contacts, and how many results it has.
_COUNT = [1, 0, 1]
_NET_FORCE = [2, 3, 1]


@dataclass(frozen=True)
class Box:
    """An object's bounding box, or the gripper's grasp point."""

    middle: np.ndarray  # (3,)
    axes: np.ndarray  # (3, 3): its x, y and z axis, one in each row
    half: np.ndarray  # (3,), of its sides
    pads: np.ndarray  # how many of the two jaws touch it

    @property
    def top(self) -> np.ndarray:
        return self.middle[..., 2] + self.half[..., 2]

    @property
    def underside(self) -> np.ndarray:
        return self.middle[..., 2] - self.half[..., 2]

    def in_its_frame(self, vector: np.ndarray) -> np.ndarray:
        return (self.axes @ vector[..., None])[..., 0]


def add_sensors(spec: mujoco.MjSpec, names: Sequence[str]) -> None:
    """For the gripper and these objects. They have to be the model's last sensors."""
    body = mujoco.mjtObj.mjOBJ_XBODY

    def add_contact(geom: str, name: str, parameters: list[int]) -> None:
        between = {"objtype": mujoco.mjtObj.mjOBJ_GEOM, "objname": geom, "reftype": body, "refname": name}
        spec.add_sensor(type=_KINDS.mjSENS_CONTACT, intprm=parameters, **between)

    for name in (*names, _GRIPPER):
        for kind in _POSE:
            spec.add_sensor(type=kind, objtype=body, objname=name)
    for name in names:
        for pad in _PADS:
            add_contact(pad, name, _COUNT)
    add_contact("table", "base", _NET_FORCE)


def add_joint_sensors(spec: mujoco.MjSpec, joints: Sequence[str]) -> None:
    """They have to be the model's first sensors."""
    for joint in joints:
        spec.add_sensor(type=_KINDS.mjSENS_JOINTPOS, objtype=mujoco.mjtObj.mjOBJ_JOINT, objname=joint)


def sizes_of(extents: Mapping[str, Extent]) -> np.ndarray:
    """(objects + 1, 2, 3): the middle and the half sides of each object, and then of the gripper, in its own frame."""
    return np.array([*((extent.middle, extent.half) for extent in extents.values()), (GRASP_POINT, np.zeros(3))])


def table_force(readings: np.ndarray) -> np.ndarray:
    """The newtons with which the arm presses on the table."""
    return np.abs(readings[..., -1])


class Layout:
    """`readings` are MuJoCo's ``sensordata``, and `target` is the name of the object to move."""

    def __init__(self, names: Sequence[str], readings: np.ndarray, sizes: np.ndarray, target: str) -> None:
        self.target = target
        self._names = names
        self._readings = readings
        batch = readings.shape[:-1]
        first_pad = -3 - len(_PADS) * len(names)
        first_pose = first_pad - 3 * len(_POSE) * (len(names) + 1)
        poses = readings[..., first_pose:first_pad].reshape(*batch, -1, len(_POSE), 3)
        touching = readings[..., first_pad:-3] > 0
        self._axes = poses[..., 1:, :]
        self._middles = poses[..., 0, :] + (sizes[..., :1, :] @ self._axes)[..., 0, :]
        self._halves = sizes[..., 1, :]
        self._pads = np.add(touching[..., ::2], touching[..., 1::2], dtype=int)

    def __getitem__(self, name: str) -> Box:
        number = self._names.index(name)
        return self._box(number, self._pads[..., number])

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def joint(self, number: int) -> np.ndarray:
        """The position of one of the objects' joints, in the order of `add_joint_sensors`."""
        return self._readings[..., number]

    @property
    def gripper(self) -> Box:
        return self._box(-1, np.zeros(()))

    def _box(self, number: int, pads: np.ndarray) -> Box:
        return Box(self._middles[..., number, :], self._axes[..., number, :, :], self._halves[..., number, :], pads)
