"""A camera, in the form that is fitted."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from flowrl.envs.so101.cameras import CameraPose
from flowrl.envs.so101.lens import MOST_DISTORTION, bent, straightened

_NEGLIGIBLE = 0.01  # distortion
_NEAREST = 0.005  # metres


@dataclass(frozen=True)
class Camera:
    position: np.ndarray  # in the frame of the arm's base or, if `on_gripper`, in the gripper's
    axes: np.ndarray  # as `CameraPose.axes`
    focal: float  # pixels
    size: tuple[int, int]  # height and width
    on_gripper: bool
    distortion: float = 0.0

    @classmethod
    def of(cls, pose: CameraPose, size: tuple[int, int]) -> "Camera":
        focal = focal_length(pose.fovy, size)
        return cls(np.array(pose.position), pose.axes, focal, size, pose.mount == "gripper", pose.distortion)

    @property
    def fovy(self) -> float:
        return float(2 * np.degrees(np.arctan(self.size[0] / 2 / self.focal)))

    @property
    def centre(self) -> np.ndarray:
        return np.array(self.size[::-1]) / 2 - 0.5

    def project(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (column, row) and the depth of points in the frame of the mount."""
        local = (points - self.position) @ self.axes
        depth = np.maximum(-local[..., 2], _NEAREST)
        offsets = local[..., :2] * (self.focal, -self.focal) / depth[..., None]
        return self.centre + (bent(offsets, self.size, self.distortion) if self.distortion else offsets), depth

    def unproject(self, pixels: np.ndarray, depth: np.ndarray) -> np.ndarray:
        across = (
            straightened(pixels - self.centre, self.size, self.distortion)
            / (self.focal, -self.focal)
            * depth[..., None]
        )
        return self.position + np.concatenate([across, -depth[..., None]], axis=-1) @ self.axes.T

    def moved(self, change: np.ndarray) -> "Camera":
        """By a shift, a rotation vector and the logarithm of a zoom."""
        axes = self.axes @ Rotation.from_rotvec(change[3:6]).as_matrix()
        return replace(self, position=self.position + change[:3], axes=axes, focal=self.focal * np.exp(change[6]))

    def more_distorted(self, change: float) -> "Camera":
        return replace(self, distortion=float(np.clip(self.distortion + change, 0, MOST_DISTORTION)))

    def pose(self, table_height: float) -> CameraPose:
        position = self.position - (0, 0, 0 if self.on_gripper else table_height)
        target = position - (0.1 if self.on_gripper else 0.5) * self.axes[:, 2]
        mount = "gripper" if self.on_gripper else "table"
        up = self.axes[:, 1].tolist()
        distortion = self.distortion if self.distortion > _NEGLIGIBLE else 0.0  # which renders faster
        return CameraPose(position.tolist(), target.tolist(), self.fovy, up, mount, distortion=distortion)


def focal_length(fovy: float, size: tuple[int, int]) -> float:
    return float(size[0] / 2 / np.tan(np.radians(fovy) / 2))
