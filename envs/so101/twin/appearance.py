"""What the desk looks like: the colours of the arm and the objects, each fixed camera's background, and the table."""

import itertools
from collections.abc import Mapping

import cv2
import numpy as np

from flowrl.envs.so101.desk import PHOTO_SIDE, SERVO_SHADE, table_points
from flowrl.envs.so101.twin.outlines import classifier_for
from flowrl.envs.so101.twin.pixels import clear_of_things, empty_desk
from flowrl.envs.so101.twin.scene import ARM, FIRST_OBJECT, Scene

_GREY = 0.5
_EVERY = 3  # moments
_MARGIN = 0.025  # around the arm and the objects, as a share of the frame's height
_GRID = 128  # spots along the table's side that are projected; those between are interpolated
_NEAREST = 0.02
_FARTHEST = 0.8  # metres from a camera, beyond which it may be seeing a wall


def measure_colors(scene: Scene, frames: Mapping[str, np.ndarray]) -> dict[str | None, np.ndarray]:
    """Of each object that is seen, and under None of the arm's printed parts. A grey render gives the shading."""
    model = scene.arm.model
    original = model.geom_rgba.copy()
    is_servo = (original[:, :3].max(1) <= SERVO_SHADE) & (model.body_rootid[model.geom_bodyid] == model.body("base").id)
    names: dict[int, str | None] = {ARM: None} | dict(enumerate(scene.names, FIRST_OBJECT))
    ratios: dict[int, list[np.ndarray]] = {label: [np.empty((0, 3))] for label in names}
    model.geom_rgba[:, :3] = _GREY
    for camera, clip in frames.items():
        views = scene.views(camera)
        classifier = classifier_for(scene, camera, clip, views, 4)
        for number in itertools.islice(scene.posed(), 0, None, _EVERY):
            frame, view = clip[number], views[number]
            grey = scene.image(camera, number)
            agreed = np.where((classifier.label(frame) == view.labels) & ~is_servo[view.geoms], view.labels, 0)
            for label, found in ratios.items():
                found.append(frame[agreed == label][::7] / np.maximum(grey[agreed == label][::7], 1))
    model.geom_rgba[:] = original
    pooled = {names[label]: np.concatenate(found) for label, found in ratios.items()}
    return {name: (_GREY * np.median(each, axis=0)).clip(0, 1) for name, each in pooled.items() if len(each)}


def background(scene: Scene, camera: str, frames: np.ndarray) -> np.ndarray:
    """What a fixed camera sees of the empty desk."""
    margin = round(_MARGIN * frames.shape[1])
    return empty_desk(frames, np.stack([clear_of_things(view.labels, margin) for view in scene.views(camera)]))[0]


def table_photo(scene: Scene, frames: Mapping[str, np.ndarray]) -> np.ndarray:
    """The table from above, as `desk.table` takes it. Each spot comes mostly from the frames that saw it closest."""
    positions, axes = (each[:, scene.arm.model.body("gripper").id] for each in scene.link_poses())
    total = np.zeros((PHOTO_SIDE, PHOTO_SIDE, 4), np.float32)  # weighted colours, and their weight
    spots = (np.moveaxis(np.indices((_GRID, _GRID))[::-1], 0, -1) + 0.5) / _GRID
    on_the_table = np.dstack([table_points(spots), np.full((_GRID, _GRID), scene.table_height)])
    for name, clip in frames.items():
        camera = scene.cameras[name]
        margin = round(_MARGIN * (3 if camera.on_gripper else 1) * clip.shape[1])
        for number, view in list(enumerate(scene.views(name)))[:: 1 if camera.on_gripper else _EVERY]:
            origin, turn = (positions[number], axes[number]) if camera.on_gripper else (np.zeros(3), np.eye(3))
            pixels, depth = camera.project((on_the_table - origin) @ turn)
            trust = (depth > _NEAREST) * (depth < _FARTHEST) / np.square(np.square(depth) + 1e-3)
            coarse = np.dstack([pixels, trust]).astype(np.float32)
            columns, rows, weight = cv2.split(cv2.resize(coarse, total.shape[:2]))
            clear = clear_of_things(view.labels, margin)[..., None]
            picture = np.concatenate([clip[number] * clear, clear], axis=-1, dtype=np.float32)
            total += cv2.remap(picture, columns, rows, cv2.INTER_LINEAR) * weight[..., None]
    is_seen = total[..., 3] > 0
    photo = total[..., :3] / np.maximum(total[..., 3:], 1e-9)
    photo[~is_seen] = np.median(photo[is_seen], axis=0) if is_seen.any() else 255 * _GREY
    return photo.round().astype(np.uint8)
