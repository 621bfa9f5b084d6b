"""The scene's cameras: where they are mounted, and where they point."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import mujoco
import numpy as np

MOUNTS = {"table": "world", "gripper": "gripper"}  # and the bodies that they stand for


@dataclass(frozen=True)
class CameraPose:
    """Metres and degrees, in the frame of the `mount`."""

    position: Sequence[float]
    target: Sequence[float]
    fovy: float = 50
    up: Sequence[float] = (0.0, 0.0, 1.0)
    mount: str = "table"

    @property
    def axes(self) -> np.ndarray:
        """As columns: to the image's right, to its top, and back out of it."""
        back = np.subtract(self.position, self.target)
        right = np.cross(self.up, back)
        axes = np.stack([right, np.cross(back, right), back], axis=1)
        return axes / np.linalg.norm(axes, axis=0)


CAMERAS = {
    "front": CameraPose(position=(0.45, -0.12, 0.26), target=(0.19, 0.035, 0.05), fovy=50),
    "wrist": CameraPose(position=(0.005, 0.055, -0.035), target=(0.008, 0.0, -0.125), fovy=70, mount="gripper"),
}


def resolve_poses(changes: Mapping[str, Mapping[str, Any]]) -> dict[str, CameraPose]:
    """The two built-in cameras with the fields that `changes` names, followed by its other cameras."""
    poses = dict(CAMERAS)
    for name, fields in changes.items():
        if name in CAMERAS:
            poses[name] = replace(CAMERAS[name], **fields)
        elif {"position", "target"} <= fields.keys():
            poses[name] = CameraPose(**fields)
        else:
            raise ValueError(f"camera_poses.{name} is none of {list(CAMERAS)}, so give it a position and a target.")
    for name, pose in poses.items():
        if pose.mount not in MOUNTS:
            raise ValueError(f"camera_poses.{name}.mount is {pose.mount!r}. Choose one of {list(MOUNTS)}.")
        if not np.linalg.norm(np.cross(pose.up, np.subtract(pose.position, pose.target))) > 1e-9:
            raise ValueError(f"The {name} camera looks along its own `up` direction. Give it another `up` or `target`.")
    return poses


def aim_cameras(spec: mujoco.MjSpec, poses: Mapping[str, CameraPose]) -> None:
    for name, pose in poses.items():
        quat = np.empty(4)
        mujoco.mju_mat2Quat(quat, pose.axes.ravel())
        spec.body(MOUNTS[pose.mount]).add_camera(name=name, pos=pose.position, quat=quat, fovy=pose.fovy)
