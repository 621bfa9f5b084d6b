"""Finds roughly where a fixed camera is, with no first guess or with one by eye."""

import itertools
import re

import cv2
import numpy as np
from scipy import ndimage
from scipy.optimize import minimize
from scipy.spatial.distance import cosine
from scipy.spatial.transform import Rotation

from flowrl.envs.so101.twin.camera import Camera, focal_length
from flowrl.envs.so101.twin.footage import Footage
from flowrl.envs.so101.twin.pixels import moving_parts
from flowrl.envs.so101.twin.scene import Scene

_MOMENTS = 48  # at which the arm is compared
_POINTS = 300  # in the arm
_GRID_WIDTH = 40  # cells across the image
_AZIMUTHS = np.radians(range(0, 360, 15))
_ELEVATIONS = np.radians([10, 30, 50, 70, 88])
_DISTANCE = 0.55
_FOVYS = (35, 50, 70)
_STEPS = np.diag([0.2, 0.15, 0.15, 0.15, 0.03, 0.03, 0.3])  # of the simplex: see `_orbit`
_KEPT = (10, 3, 1)  # candidates, in each round of the search
_OF_THE_ZOOM = 0.3
_BUSY = 0.7
_BY_EYE = np.radians(45)  # how far off an owner's word for a camera's direction may be
_SLOW = 2  # pixels of flow, beyond which only its direction counts


def is_on_gripper(name: str, footage: Footage) -> bool:
    """Its name says so, or most of its picture changes at some time, and most of its corners move at once."""
    if re.search("wrist|hand|grip", name, re.IGNORECASE):
        return True
    changes = moving_parts(footage.frames[:, ::4, ::4]).mean(0) > 0.02
    return min(float(changes.mean()), footage.busy_share()) > _BUSY


def find_fixed_camera(scene: Scene, footage: Footage, hint: np.ndarray | None = None) -> Camera:
    """The view from which the arm's movements best match the frames' flow. What stays put cannot mislead it.

    A `hint` is a rough position. The search then keeps to that side of the arm.
    """
    rng = np.random.default_rng(0)
    size = footage.frames.shape[1:3]
    points = _points_in_the_arm(scene, footage.gap, rng)
    travel = np.linalg.norm(points[1] - points[0], axis=-1).mean(1) * ~scene.held_out[scene.episodes]
    chosen = rng.permutation(np.argsort(-travel)[: 2 * _MOMENTS])[:_MOMENTS]
    points = points[:, chosen].astype(np.float32)
    middle = points.mean((0, 1, 2))
    grid = (_GRID_WIDTH, round(_GRID_WIDTH * size[0] / size[1]))
    flows = _directions(footage.flow(chosen))
    pattern = np.stack(
        [cv2.GaussianBlur(cv2.resize(flow, grid, interpolation=cv2.INTER_AREA), (0, 0), 0.8) for flow in flows]
    )
    of_frame = np.arange(len(chosen))[:, None]

    def mismatch(view: np.ndarray) -> float:
        camera = _orbit(view, middle, size)
        if hint is not None and cosine(camera.position - middle, hint - middle) > 1 - np.cos(_BY_EYE):
            return 0.0
        (pixels, later), _ = camera.project(points)
        cells = (pixels * (grid[0] / size[1]) + 1).clip(0, np.add(grid, 1)).astype(int)  # with a rim for the unseen
        expected = np.zeros((len(chosen), grid[1] + 2, grid[0] + 2, 2), np.float32)
        expected[of_frame, cells[..., 1], cells[..., 0]] = _directions(later - pixels)
        expected = expected[:, 1:-1, 1:-1]
        unusual = 1 + _OF_THE_ZOOM * camera.zoom**2  # coarse flow hardly tells a far camera from a near one
        return -float((expected * pattern).sum() / (np.linalg.norm(expected) + 1e-9)) / unusual

    busy = np.abs(flows).sum((0, 3)) + 1e-9
    off_centre = np.array(ndimage.center_of_mass(busy))[::-1] - np.divide(size[::-1], 2)
    views = []
    for azimuth, elevation, roll, fovy in itertools.product(_AZIMUTHS, _ELEVATIONS, np.arange(4) * np.pi / 2, _FOVYS):
        scale = focal_length(fovy, size) / _DISTANCE
        views.append(np.array([azimuth, elevation, roll, np.log(scale), *off_centre / scale, np.log(_DISTANCE)]))
    for kept in _KEPT:
        best = sorted(views, key=mismatch)[:kept]
        simplexes = [np.vstack([view, view + _STEPS]) for view in best]
        options = [{"initial_simplex": simplex, "maxfev": 400} for simplex in simplexes]
        views = [
            minimize(mismatch, view, method="Nelder-Mead", options=each).x
            for view, each in zip(best, options, strict=True)
        ]
    return _orbit(views[0], middle, size)


def _directions(flow: np.ndarray) -> np.ndarray:
    return flow / (np.hypot(flow[..., :1], flow[..., 1:]) + _SLOW)


def _orbit(view: np.ndarray, middle: np.ndarray, size: tuple[int, int]) -> Camera:
    """Each of these numbers changes the picture in a way of its own, which suits a search."""
    azimuth, elevation, roll, log_scale, right, down, log_distance = view
    axes = Rotation.from_euler("ZXZ", [azimuth + np.pi / 2, np.pi / 2 - elevation, roll]).as_matrix()
    distance = np.exp(log_distance).clip(0.2, 2.5)
    return Camera(middle + axes @ (-right, down, distance), axes, np.exp(log_scale) * distance, size, on_gripper=False)


def _points_in_the_arm(scene: Scene, gap: int, rng: np.random.Generator) -> np.ndarray:
    """(2, moments, points, 3), spread through the boxes of the links that move: at each moment, and `gap` later."""
    model = scene.arm.model
    base = model.body("base").id
    is_link = (model.body_rootid[model.geom_bodyid] == base) & (model.geom_bodyid != base) & (model.geom_dataid < 0)
    chances = model.geom_size.prod(1) ** (2 / 3) * is_link
    geoms = rng.choice(model.ngeom, _POINTS, p=chances / chances.sum())
    inside = model.geom_size[geoms] * rng.uniform(-0.9, 0.9, (_POINTS, 3))
    local = model.geom_pos[geoms] + Rotation.from_quat(model.geom_quat[geoms], scalar_first=True).apply(inside)
    poses = ([each[:, model.geom_bodyid[geoms]] for each in scene.link_poses(ahead)] for ahead in (0, gap))
    return np.stack([positions + np.einsum("mpij,pj->mpi", axes, local) for positions, axes in poses])
