"""Finds roughly where a camera is, with no first guess."""

import itertools
import re

import cv2
import numpy as np
from scipy.optimize import least_squares, minimize
from scipy.spatial.transform import Rotation

from flowrl.envs.so101.twin.camera import Camera, focal_length
from flowrl.envs.so101.twin.pixels import moving_parts
from flowrl.envs.so101.twin.scene import Scene

_MOMENTS = 48  # at which the arm is compared
_POINTS = 400  # in the arm
_GRID_WIDTH = 40  # cells across the image
_AZIMUTHS = np.radians(range(0, 360, 15))
_ELEVATIONS = np.radians([10, 30, 50, 70, 88])
_DISTANCE = 0.55
_FOVYS = (35, 50, 70)
_STEPS = np.diag([0.2, 0.15, 0.15, 0.15, 0.03, 0.03, 0.3])  # of the simplex: see `_orbit`
_KEPT = (10, 3, 1)  # candidates, in each round of the search
_TINT = 0.09  # how far an object's pixels may be from its colour, in chromaticity
_SHADE = 1.0  # and in log brightness
_SMALLEST_BLOB = 20  # pixels
_FEWEST_BLOBS = 6  # frames
_BUSY = 0.7  # of the picture


def is_on_gripper(name: str, frames: np.ndarray) -> bool:
    """Its name says so, or nearly all of its picture changes."""
    if re.search("wrist|hand|grip", name, re.IGNORECASE):
        return True
    return bool((moving_parts(frames[:, ::4, ::4]).mean(0) > 0.02).mean() > _BUSY)


def find_fixed_camera(scene: Scene, frames: np.ndarray) -> Camera:
    """The view from which the arm's movements best match what moves in the frames. What stays put cannot mislead it."""
    rng = np.random.default_rng(0)
    size = frames.shape[1:3]
    chosen = rng.permutation(len(frames))[:_MOMENTS]
    points = _points_in_the_arm(scene, rng)[chosen].astype(np.float32)
    middle = points.mean((0, 1))
    grid = (_GRID_WIDTH, round(_GRID_WIDTH * size[0] / size[1]))
    masks = moving_parts(frames[chosen])
    observed = np.stack([cv2.resize(mask.astype(np.float32), grid, interpolation=cv2.INTER_AREA) for mask in masks])
    pattern = np.stack([cv2.GaussianBlur(mask, (0, 0), 0.8) for mask in observed - observed.mean(0)])
    pattern /= np.linalg.norm(pattern) + 1e-9
    of_frame = np.arange(len(chosen))[:, None]

    def mismatch(view: np.ndarray) -> float:
        pixels, _ = _orbit(view, middle, size).project(points)
        cells = (pixels * (grid[0] / size[1]) + 1).clip(0, np.add(grid, 1)).astype(int)  # with a rim for the unseen
        covered = np.zeros((len(chosen), grid[1] + 2, grid[0] + 2), np.float32)
        covered[of_frame, cells[..., 1], cells[..., 0]] = 1
        covered = covered[:, 1:-1, 1:-1] - covered[:, 1:-1, 1:-1].mean(0)
        return -float((covered * pattern).sum() / (np.linalg.norm(covered) + 1e-9))

    rows, columns = np.nonzero(masks.any(0) | ~masks.any())
    busy = masks.sum(0)[rows, columns] + 1e-9
    off_centre = np.array([np.average(columns, weights=busy), np.average(rows, weights=busy)]) - np.divide(
        size[::-1], 2
    )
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


def _orbit(view: np.ndarray, middle: np.ndarray, size: tuple[int, int]) -> Camera:
    """Each of these numbers changes the picture in a way of its own, which suits a search."""
    azimuth, elevation, roll, log_scale, right, down, log_distance = view
    axes = Rotation.from_euler("ZXZ", [azimuth + np.pi / 2, np.pi / 2 - elevation, roll]).as_matrix()
    distance = np.exp(log_distance).clip(0.2, 2.5)
    return Camera(middle + axes @ (-right, down, distance), axes, np.exp(log_scale) * distance, size, on_gripper=False)


def _points_in_the_arm(scene: Scene, rng: np.random.Generator) -> np.ndarray:
    """(moments, points, 3), spread through the boxes of the links that move."""
    model = scene.arm.model
    base = model.body("base").id
    is_link = (model.body_rootid[model.geom_bodyid] == base) & (model.geom_bodyid != base) & (model.geom_dataid < 0)
    chances = model.geom_size.prod(1) ** (2 / 3) * is_link
    geoms = rng.choice(model.ngeom, _POINTS, p=chances / chances.sum())
    inside = model.geom_size[geoms] * rng.uniform(-0.9, 0.9, (_POINTS, 3))
    local = model.geom_pos[geoms] + Rotation.from_quat(model.geom_quat[geoms], scalar_first=True).apply(inside)
    positions, axes = (each[:, model.geom_bodyid[geoms]] for each in scene.link_poses())
    return positions + np.einsum("mpij,pj->mpi", axes, local)


def find_gripper_camera(scene: Scene, frames: np.ndarray, colors: dict[str, np.ndarray]) -> Camera | None:
    """From where, and how large, the grasped object appears while the gripper comes towards it."""
    size = frames.shape[1:3]
    gripper = scene.arm.model.body("gripper").id
    positions, axes = (each[:, gripper] for each in scene.link_poses())
    sightings = []
    for number, moment in enumerate(scene.moments):
        name = scene.carries[moment.episode][0].name if moment.resting else None
        if name in moment.resting and name in colors and (blob := _blob(frames[number], colors[name])) is not None:
            half = scene.arm.extents[name].half
            place = scene.places[moment.episode, scene.names.index(name)]
            middle = np.append(place[:2], scene.table_height + half[2])
            across = np.sqrt(2 * (half * np.roll(half, 1)).sum())  # the root of a box's mean silhouette
            sightings.append([*(middle - positions[number]) @ axes[number], *blob, across])
    if len(sightings) < _FEWEST_BLOBS:
        return None
    points, centres, widths, across = np.split(np.array(sightings), [3, 5, 6], axis=1)

    def residuals(change: np.ndarray, start: Camera) -> np.ndarray:
        camera = start.moved(change)
        pixels, depth = camera.project(points)
        wrong_width = np.log(camera.focal * across[:, 0] / depth / widths[:, 0])
        prior = np.append((camera.position - (0, 0, -0.03)) / 0.05, change[6] / 0.3)
        return np.concatenate([(pixels - centres).ravel() / (0.05 * size[0]), wrong_width / 0.1, prior])

    fits = []
    for azimuth, roll in itertools.product(np.arange(4) * np.pi / 2, repeat=2):
        axes = Rotation.from_euler("ZXZ", [azimuth + np.pi / 2, 0.5, roll]).as_matrix()
        start = Camera((0, 0, -0.12) + 0.11 * axes[:, 2], axes, focal_length(65, size), size, on_gripper=True)
        scales = [0.01] * 3 + [0.1] * 4
        found = least_squares(residuals, np.zeros(7), loss="cauchy", x_scale=scales, args=(start,), max_nfev=40)
        fits.append((found.cost, start.moved(found.x)))
    return min(fits, key=lambda fit: fit[0])[1]


def _blob(frame: np.ndarray, color: np.ndarray) -> tuple[float, float, float] | None:
    """The centre and the width of the largest patch of this colour, unless the picture cuts it off."""
    pixels = frame + np.float32(4)
    wanted = 255 * color + 4
    brightness = pixels.sum(-1)
    tint = np.linalg.norm(pixels / brightness[..., None] - wanted / wanted.sum(), axis=-1)
    alike = (tint < _TINT) & (np.abs(np.log(brightness / wanted.sum())) < _SHADE)
    count, _, stats, centres = cv2.connectedComponentsWithStats(alike.astype(np.uint8))
    if count < 2:
        return None
    largest = 1 + stats[1:, cv2.CC_STAT_AREA].argmax()
    left, top, width, height, area = stats[largest]
    is_whole = min(left, top, frame.shape[1] - left - width, frame.shape[0] - top - height) > 0
    return (*centres[largest], np.sqrt(area)) if is_whole and area >= _SMALLEST_BLOB else None
