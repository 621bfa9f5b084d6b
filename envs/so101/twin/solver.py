"""One robust Gauss-Newton step on the cameras, the joints' zeros, the table's height and every object's place."""

import copy
from collections.abc import Sequence
from typing import Literal, Protocol

import numpy as np
from scipy import sparse

from flowrl.envs.so101.twin.scene import Poses, Scene

# The unknowns, in order: five joint zeros, the frames' lag, the readings' stretch, the table's height and the arm's
# slimness; then those of each camera; then three for each place, and for each slip.
# Pan's zero turns the whole desk, so it cannot be seen.
_ZEROS = slice(1, 6)
_SHARED = 9
_MOVE_THE_ARM = 7  # the first so many
_SHARED_PRIOR = np.array([*np.radians([5] * 5), 3, 0.7, 0.02, 0.003])  # standard deviations
_CAMERA_PRIOR = np.array([0.15] * 3 + [0.1] * 3 + [0.3, 0.15, 0.015, 0.015])  # for its pose, it only keeps a step short
_KNOCK_PRIOR = np.array([0.003] * 3 + [0.1] * 3)
_PLACE_PRIOR = np.array([0.02, 0.02, 0.5])
_SLIP_PRIOR = np.array([0.006, 0.004, 0.15])
_PROBE = 1e-3  # for derivatives, in units of those
Free = Literal["all", "cameras", "places"]


class Evidence(Protocol):
    """Points that the scene should explain."""

    @property
    def moment(self) -> np.ndarray:
        """Of each point."""

    @property
    def place(self) -> np.ndarray:
        """The `Scene.row` of the object that it is on, or -1."""

    def residuals(self, scene: Scene, poses: Poses) -> np.ndarray:
        """(points, size)."""

    def weights(self, squared: np.ndarray) -> np.ndarray:
        """Of points whose residuals have these squared lengths."""


def improve(scene: Scene, evidence: Sequence[Evidence], free: Free = "all") -> np.ndarray:
    """Returns each place's standard deviation. A held-out recording moves nothing but its own objects."""
    of_objects = np.repeat([_PLACE_PRIOR, _SLIP_PRIOR], scene.places.size // 3, axis=0).ravel()
    of_cameras = [np.append(_CAMERA_PRIOR, np.tile(_KNOCK_PRIOR, len(each.earlier))) for each in scene.cameras.values()]
    scales = np.concatenate([_SHARED_PRIOR, *of_cameras, of_objects])
    dense = len(scales) - len(of_objects)
    of_a_camera = np.isin(np.arange(len(scales)), range(_SHARED, dense))
    of_a_place = np.arange(len(scales)) >= dense
    of_a_knock = np.zeros_like(of_a_place)
    of_a_knock[of_a_camera] = np.concatenate([np.arange(len(each)) >= len(_CAMERA_PRIOR) for each in of_cameras])
    is_free = {"all": np.ones_like(of_a_place), "cameras": of_a_camera, "places": of_a_place | of_a_knock}[free]
    poses = Poses(scene)
    now = [each.residuals(scene, poses) for each in evidence]

    def slopes_of(columns: slice) -> list[np.ndarray]:
        if not is_free[columns.start]:
            return [0 * each for each in now]
        moved = copy.copy(scene)
        change = np.zeros(len(scales))
        change[columns] = _PROBE * scales[columns]
        _move(moved, change)
        own = (
            poses
            if of_a_camera[columns.start]
            else Poses(moved, None if columns.start < _MOVE_THE_ARM else poses.links)
        )
        return [(each.residuals(moved, own) - before) / _PROBE for each, before in zip(evidence, now, strict=True)]

    # A point depends on one place only, so all places are varied at once.
    groups = [slice(column, column + 1) for column in range(dense)] + [slice(dense + n, None, 3) for n in range(3)]
    slopes = [np.stack(each, axis=-1) for each in zip(*map(slopes_of, groups), strict=True)]
    jacobians = [_jacobian(scene, each, own, len(scales)) for each, own in zip(evidence, slopes, strict=True)]

    step = np.zeros(len(scales))
    for _ in range(4):  # of reweighting
        normal_matrix, gradient = np.eye(len(scales)), _from_the_prior(scene) / scales
        for each, residuals, jacobian in zip(evidence, now, jacobians, strict=True):
            expected = residuals + (jacobian @ step).reshape(residuals.shape)
            weights = each.weights(np.square(expected).sum(1)).repeat(residuals.shape[1])
            normal_matrix += (jacobian.T @ (jacobian * weights[:, None])).toarray()
            gradient += jacobian.T @ (weights * residuals.ravel())
        step = -np.linalg.solve(normal_matrix, gradient)
    _move(scene, step * scales * is_free)
    variances = (np.diag(np.linalg.inv(normal_matrix)) * scales**2)[dense:][: scene.places.size]
    return np.sqrt(variances.reshape(scene.places.shape)[..., :2].sum(-1))


def _jacobian(scene: Scene, evidence: Evidence, slopes: np.ndarray, unknowns: int) -> sparse.csr_array:
    """`slopes` is (points, size, the dense unknowns and then a place's three)."""
    _, size, width = slopes.shape
    dense = width - 3
    slopes[scene.held_out[scene.episodes[evidence.moment]], :, :dense] = 0
    of_places = dense + 3 * evidence.place.clip(0).repeat(size)[:, None] + np.arange(3)
    columns = np.hstack([np.tile(np.arange(dense), (len(of_places), 1)), of_places])
    row_starts = np.arange(len(columns) + 1) * width
    return sparse.csr_array((slopes.ravel(), columns.ravel(), row_starts), (len(columns), unknowns))


def _from_the_prior(scene: Scene) -> np.ndarray:
    zeros = (scene.offsets - scene.expected_offsets)[_ZEROS]
    shared = *zeros, scene.lag, scene.stretch, scene.table_height, scene.slimness
    cameras = (
        [0] * 6 + [each.zoom, each.lens.distortion, *each.lens.shift, *each.earlier.flat]
        for each in scene.cameras.values()
    )
    return np.concatenate([shared, *cameras, np.zeros(scene.places.size), scene.slips.ravel()])


def _move(scene: Scene, change: np.ndarray) -> None:
    sizes = [_SHARED, *(len(_CAMERA_PRIOR) + each.earlier.size for each in scene.cameras.values())]
    shared, *cameras, places = np.split(change, np.cumsum(sizes))
    *zeros, lag, stretch, table_height, slimness = shared
    scene.offsets = scene.offsets + np.array([0, *zeros])
    scene.lag += lag
    scene.stretch += stretch * scene.doubts_units
    scene.table_height += table_height
    scene.slimness += slimness
    by_camera = zip(scene.cameras.items(), cameras, strict=True)
    scene.cameras = {name: camera.moved(own) for (name, camera), own in by_camera}
    scene.places, scene.slips = np.stack([scene.places, scene.slips]) + places.reshape(2, *scene.places.shape)
