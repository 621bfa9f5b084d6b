"""The scene's cameras: where they are mounted, and where they point."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any

import mujoco
import numpy as np
from annotated_types import Len

from flowrl.base.errors import require
from flowrl.base.settings import OneOf, checked, within
from flowrl.envs.so101.lens import MOST_DISTORTION, MOST_SHIFT, Lens

MOUNTS = {"table": "world", "gripper": "gripper"}  # and the bodies that they stand for


Point = Annotated[Sequence[Annotated[float, within(-5, 5)]], Len(3, 3)]


@dataclass(frozen=True)
class CameraPose:
    position: Point
    """[x, y, z] in metres, in the frame of the mount."""
    target: Point
    """What it looks at: [x, y, z] in metres."""
    fovy: Annotated[float, within(1, 170)] = 50
    up: Point = (0.0, 0.0, 1.0)
    """The direction of the image's top, as [x, y, z]."""
    mount: Annotated[str, OneOf(tuple(MOUNTS))] = "table"
    aspect: Annotated[float | None, within(0.2, 5)] = None  # its width over its height, if not that of the others
    distortion: Annotated[float, within(0, MOST_DISTORTION)] = 0.0
    """The share by which its lens pulls the image's corners in. `fovy` is that of the image's middle."""
    shift: Annotated[Sequence[Annotated[float, within(-MOST_SHIFT, MOST_SHIFT)]], Len(2, 2)] = (0.0, 0.0)
    """Of the lens's axis from the image's middle, as [right, down], in shares of the width and the height."""

    @property
    def lens(self) -> Lens:
        return Lens(self.distortion, (self.shift[0], self.shift[1]))

    def raised(self, height: float) -> "CameraPose":
        """With the table, if it stands on that."""
        lift = (0, 0, height if self.mount == "table" else 0)
        return replace(self, position=np.add(self.position, lift).tolist(), target=np.add(self.target, lift).tolist())

    def size(self, usual: Sequence[int]) -> tuple[int, int]:
        """Its longer side is the `usual` size's, since that is what a policy resizes by."""
        if self.aspect is None:
            return usual[0], usual[1]
        return round(max(usual) / max(self.aspect, 1)), round(max(usual) * min(self.aspect, 1))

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
        key = f"env.camera_poses.{name}"
        require(isinstance(fields, Mapping), f"{key}={fields} is no pose. Give it a position and a target.")
        known = asdict(CAMERAS[name]) if name in CAMERAS else {}
        require(
            {"position", "target"} <= known.keys() | fields.keys(),
            f"{key} is none of {list(CAMERAS)}, so give it a position and a target.",
        )
        poses[name] = pose = checked(CameraPose, known | dict(fields), f"{key}.")
        require(
            np.linalg.norm(np.cross(pose.up, np.subtract(pose.position, pose.target))) > 1e-9,
            f"The {name} camera looks along its own `up` direction. Give it another `up` or `target`.",
        )
    return poses


def aim_cameras(spec: mujoco.MjSpec, poses: Mapping[str, CameraPose]) -> None:
    for name, pose in poses.items():
        quat = np.empty(4)
        mujoco.mju_mat2Quat(quat, pose.axes.ravel())
        spec.body(MOUNTS[pose.mount]).add_camera(name=name, pos=pose.position, quat=quat, fovy=pose.fovy)
