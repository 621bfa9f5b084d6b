"""A camera, in the form that is fitted."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from flowrl.envs.so101.cameras import CameraPose
from flowrl.envs.so101.lens import MOST_DISTORTION, MOST_SHIFT, Lens

_USUAL_FOCAL = 0.75  # of the image's longer side
_NEAREST = 0.005  # metres


@dataclass(frozen=True)
class Camera:
    position: np.ndarray  # in the frame of the arm's base or, if `on_gripper`, in the gripper's
    axes: np.ndarray  # as `CameraPose.axes`
    focal: float  # pixels
    size: tuple[int, int]  # height and width
    on_gripper: bool
    lens: Lens = field(default_factory=Lens)
    earlier: np.ndarray = field(default_factory=lambda: np.empty((0, 6)))  # its shift and turn before each knock

    @classmethod
    def of(cls, pose: CameraPose, size: tuple[int, int]) -> "Camera":
        focal = focal_length(pose.fovy, size)
        return cls(np.array(pose.position), pose.axes, focal, size, pose.mount == "gripper", pose.lens)

    @property
    def fovy(self) -> float:
        return float(2 * np.degrees(np.arctan(self.size[0] / 2 / self.focal)))

    @property
    def zoom(self) -> float:
        """The logarithm of its focal length over a usual webcam's."""
        return float(np.log(self.focal / (_USUAL_FOCAL * max(self.size))))

    def at(self, stand: int) -> "Camera":
        """As it stood after so many knocks."""
        if stand == len(self.earlier):
            return self
        shift, turn = np.split(self.earlier[stand], 2)
        return replace(self, position=self.position + shift, axes=self.axes @ Rotation.from_rotvec(turn).as_matrix())

    def project(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (column, row) and the depth of points in the frame of the mount."""
        local = (points - self.position) @ self.axes
        depth = np.maximum(-local[..., 2], _NEAREST)
        offsets = local[..., :2] * (self.focal, -self.focal) / depth[..., None]
        return self.lens.centre(self.size) + self.lens.bent(offsets, self.size), depth

    def unproject(self, pixels: np.ndarray, depth: np.ndarray) -> np.ndarray:
        straight = self.lens.straightened(pixels - self.lens.centre(self.size), self.size)
        across = straight / (self.focal, -self.focal) * depth[..., None]
        return self.position + np.concatenate([across, -depth[..., None]], axis=-1) @ self.axes.T

    def moved(self, change: np.ndarray) -> "Camera":
        """By a translation, a rotation vector, a zoom's logarithm, more distortion, the lens's shift, and `earlier`."""
        axes = self.axes @ Rotation.from_rotvec(change[3:6]).as_matrix()
        right, down = (self.lens.shift + change[8:10]).clip(-MOST_SHIFT, MOST_SHIFT).tolist()
        lens = Lens(float(np.clip(self.lens.distortion + change[7], 0, MOST_DISTORTION)), (right, down))
        focal = self.focal * np.exp(change[6])
        earlier = self.earlier + change[10:].reshape(-1, 6)
        return replace(self, position=self.position + change[:3], axes=axes, focal=focal, lens=lens, earlier=earlier)

    def pose(self, table_height: float) -> CameraPose:
        position = self.position - (0, 0, 0 if self.on_gripper else table_height)
        target = position - (0.1 if self.on_gripper else 0.5) * self.axes[:, 2]
        mount = "gripper" if self.on_gripper else "table"
        up = self.axes[:, 1].tolist()
        lens: Any = {"distortion": self.lens.distortion, "shift": list(self.lens.shift)}
        return CameraPose(position.tolist(), target.tolist(), self.fovy, up, mount, **lens)


def focal_length(fovy: float, size: tuple[int, int]) -> float:
    return float(size[0] / 2 / np.tan(np.radians(fovy) / 2))
