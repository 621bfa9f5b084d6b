"""A cheap USB camera, in OpenCV's model. It shares no code with flowrl's cameras."""

from typing import Any

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

_GHOST = 0.25  # of the frame before, for motion blur
_NOISE = 3  # of 255


class Webcam:
    """It has barrel distortion, an off-centre sensor, defocus, noise, and a drifting exposure and white balance."""

    def __init__(self, pose: dict[str, Any], size: tuple[int, int], rng: np.random.Generator) -> None:
        height, width = self.size = size
        self.on_gripper = pose.get("mount") == "gripper"
        self.position = np.array(pose["position"])
        ahead = np.subtract(pose["target"], pose["position"])
        right = np.cross(ahead, pose["up"])
        axes = np.stack([right, np.cross(ahead, right), ahead])
        self.rotation = Rotation.from_matrix((axes / np.linalg.norm(axes, axis=1, keepdims=True)).T)  # x right, y down
        focal = 0.375 * width / np.tan(np.radians(pose["fovy"]) / 2)
        middle = np.array([width - 1, height - 1]) / 2 + rng.uniform(-0.02, 0.02, 2) * width
        self.matrix = np.array([[focal, 0, middle[0]], [0, focal, middle[1]], [0, 0, 1]])
        k1 = -min(0.735, rng.uniform(0, 0.22) * (2 * focal) ** 2 / (width**2 + height**2))
        self.coefficients = np.array([k1, 1.2 * k1**2, 0, 0])
        self._defocus = rng.uniform(0.4, 0.9) * width / 320
        self._phases = rng.uniform(0, 2 * np.pi, 3)
        self._noise = rng.normal(0, _NOISE, (height + 64, width, 3)).astype(np.float32)

        pixels = np.indices(size, np.float32)[::-1].reshape(2, -1).T.copy()
        exact = (cv2.TERM_CRITERIA_COUNT, 40, 0)
        rays = cv2.undistortPointsIter(pixels, self.matrix, self.coefficients, None, None, exact).reshape(*size, 2)
        half = np.ceil(focal * np.abs(rays).max((0, 1))) + 1
        self.canvas = int(2 * half[1]), int(2 * half[0])
        """The height and the width of the pinhole picture that it needs, and `fovy` is that picture's."""
        self.fovy = float(2 * np.degrees(np.arctan(half[1] / focal)))
        self._sources = (focal * rays + half - 0.5).astype(np.float32)

    def aim(self, camera: Any) -> None:
        """Give a MuJoCo camera this one's pose."""
        camera.pos = self.position
        camera.quat = (self.rotation * Rotation.from_euler("x", np.pi)).as_quat(scalar_first=True)
        camera.fovy = self.fovy

    def knock(self, rng: np.random.Generator) -> None:
        self.position = self.position + rng.normal(0, 0.002, 3)
        self.rotation = self.rotation * Rotation.from_rotvec(rng.normal(0, 1, 3), degrees=True)

    def project(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pixels and the depths of points in the frame of its mount."""
        local = self.rotation.inv().apply(points - self.position)
        return cv2.projectPoints(local, np.zeros(3), np.zeros(3), self.matrix, self.coefficients)[0][:, 0], local[:, 2]

    def develop(self, pinhole: np.ndarray, before: np.ndarray, seconds: float) -> np.ndarray:
        exposed = cv2.addWeighted(pinhole, 1 - _GHOST, before, _GHOST, 0)
        image = cv2.GaussianBlur(cv2.remap(exposed, self._sources, None, cv2.INTER_LINEAR), (0, 0), self._defocus)
        gain = (125 / image[::4, ::4].mean()) ** 0.5 * (1 + 0.1 * np.sin(seconds / 23 + self._phases[1]))
        balance = 1 + 0.05 * np.sin(seconds / 37 + self._phases)
        noise = self._noise[int(seconds * 997) % 64 :][: self.size[0]]
        return (image * np.float32(gain * balance) + noise).clip(0, 255).astype(np.uint8)
