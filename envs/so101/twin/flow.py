"""Optical flow in a camera on the gripper. The table stands still, so its flow shows how the camera moves."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from flowrl.envs.so101.twin.aims import Aims
from flowrl.envs.so101.twin.camera import Camera
from flowrl.envs.so101.twin.footage import Footage
from flowrl.envs.so101.twin.scene import Poses, Scene
from flowrl.envs.so101.twin.solver import improve

_MOST_TRACKS = 8000
_STILL = 1  # pixels: the jaws, and what they hold, move no further
_TOLERANCES = (4, 4, 2, 2, 1, 1, 0.5, 0.5)  # pixels, in each round
_ROUGH_WEIGHT = 0.1  # until the camera is found, so that the grasps hold the table near its height


@dataclass(frozen=True)
class TableFlow:
    """Points that were followed from a moment's frame to the one `gap` steps later. Most lie on the table."""

    camera: str
    moment: np.ndarray
    start: np.ndarray  # (column, row)
    end: np.ndarray
    gap: int
    tolerance: float = _TOLERANCES[-1]
    weight: float = 1.0  # against the priors and the outlines

    @classmethod
    def of(cls, camera: str, footage: Footage) -> Self:
        moment, start, end = footage.tracks()
        moving = np.flatnonzero(np.linalg.norm(end - start, axis=1) > _STILL)
        chosen = np.random.default_rng(0).permutation(moving)[:_MOST_TRACKS]
        return cls(camera, moment, start, end, footage.gap).only(chosen)

    def only(self, chosen: np.ndarray) -> Self:
        return replace(self, moment=self.moment[chosen], start=self.start[chosen], end=self.end[chosen])

    @property
    def place(self) -> np.ndarray:
        return np.full(len(self.moment), -1)

    def residuals(self, scene: Scene, poses: Poses) -> np.ndarray:
        return self.errors(scene, poses, scene.cameras[self.camera])

    def weights(self, squared: np.ndarray) -> np.ndarray:
        """Geman and McClure's, which gives shadows and objects no say."""
        return self.weight * np.square(self.tolerance / (self.tolerance**2 + squared / 2))

    def explained_share(self, scene: Scene) -> float:
        """Of the points in held-out recordings."""
        errors = np.linalg.norm(self.residuals(scene, Poses(scene))[self.is_held_out(scene)], axis=1)
        return float((errors < _STILL).sum() / max(1, len(errors)))

    def is_held_out(self, scene: Scene) -> np.ndarray:
        return scene.held_out[scene.episodes[self.moment]]

    def errors(self, scene: Scene, poses: Poses, camera: Camera) -> np.ndarray:
        gripper = scene.arm.model.body("gripper").id
        (then, then_axes), (now, now_axes) = (
            [each[self.moment, gripper] for each in poses.links(ahead)] for ahead in (0, self.gap)
        )
        eye = then + then_axes @ camera.position
        rays = np.einsum("pij,pj->pi", then_axes, camera.unproject(self.start, np.ones(len(eye))) - camera.position)
        depth = ((scene.table_height - eye[:, 2]) / np.minimum(rays[:, 2], -0.01)).clip(0.02, 2)
        on_the_table = eye + depth[:, None] * rays
        return camera.project(np.einsum("pij,pi->pj", now_axes, on_the_table - now))[0] - self.end

    def fit(self, scene: Scene) -> None:
        """From a rough pose: the camera, the joints' zeros, the frames' lag and the table's height."""
        for tolerance in _TOLERANCES:
            improve(scene, [replace(self, tolerance=tolerance, weight=_ROUGH_WEIGHT), Aims(scene)])
