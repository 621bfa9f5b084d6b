"""Finds roughly where a camera on the gripper is: by the table's flow or, over a plain table, by the object."""

import copy
import functools
import itertools
from collections.abc import Callable, Iterator

import cv2
import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from flowrl.envs.so101.kinematics import GRASP_POINT
from flowrl.envs.so101.twin.camera import Camera, focal_length
from flowrl.envs.so101.twin.flow import TableFlow
from flowrl.envs.so101.twin.scene import Poses, Scene

_TRACKS = 600
_LAGS = (0.02, 0.07, 0.12)  # seconds
_ROUGH = 3  # pixels of flow
_TINT = 0.09  # how far an object's pixels may be from its colour, in chromaticity
_SHADE = 1.0  # and in log brightness
_SMALLEST_BLOB = 20  # pixels
_FEWEST_BLOBS = 6  # frames


def by_the_flow(scene: Scene, flow: TableFlow) -> tuple[Camera, float]:
    """And roughly its lag, in steps, since a wrong one can lead the search astray."""
    few = flow.only(np.flatnonzero(~flow.is_held_out(scene))[:_TRACKS])
    fits = []
    for lag in np.multiply(_LAGS, scene.motions[0].fps).tolist():
        lagging = copy.copy(scene)
        lagging.lag = lag
        errors = functools.partial(few.errors, lagging, Poses(lagging))
        camera = _best(lambda each: errors(each).ravel() / _ROUGH, scene.cameras[flow.camera].size)  # noqa: B023
        fits.append((np.median(np.abs(errors(camera))), camera, lag))
    return min(fits, key=lambda fit: fit[0])[1:]


def by_the_object(scene: Scene, frames: np.ndarray, colors: dict[str | None, np.ndarray]) -> Camera | None:
    """From where, and how large, the grasped object appears while the gripper comes towards it."""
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

    def errors(camera: Camera) -> np.ndarray:
        pixels, depth = camera.project(points)
        wrong_width = np.log(camera.focal * across[:, 0] / depth / widths[:, 0])
        return np.append((pixels - centres) / (0.05 * camera.size[0]), wrong_width / 0.1)

    return _best(errors, frames.shape[1:3])


def _best(errors: Callable[[Camera], np.ndarray], size: tuple[int, int]) -> Camera:
    """The `errors` have Cauchy's loss. The camera is expected near the gripper, and to look at its jaws."""

    def residuals(change: np.ndarray, start: Camera) -> np.ndarray:
        camera = start.moved(np.pad(change, (0, 3)))
        own = errors(camera)
        off_centre = (camera.project(GRASP_POINT)[0] - camera.lens.centre(size)) / (0.2 * size[0])
        prior = *(camera.position - (0, 0, -0.03)) / 0.05, change[6] / 0.2, *off_centre
        return np.append(np.sign(own) * np.sqrt(np.log1p(own**2)), prior)

    fits = []
    for start in _all_round(size):
        found = least_squares(residuals, np.zeros(7), x_scale=[0.01] * 3 + [0.1] * 4, max_nfev=25, args=(start,))
        fits.append((found.cost, start.moved(np.pad(found.x, (0, 3)))))
    return min(fits, key=lambda fit: fit[0])[1]


def _all_round(size: tuple[int, int]) -> Iterator[Camera]:
    """On each side of the gripper, and each way up."""
    for azimuth, roll in itertools.product(np.arange(4) * np.pi / 2, repeat=2):
        axes = Rotation.from_euler("ZXZ", [azimuth + np.pi / 2, 0.5, roll]).as_matrix()
        yield Camera((0, 0, -0.12) + 0.11 * axes[:, 2], axes, focal_length(65, size), size, on_gripper=True)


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
