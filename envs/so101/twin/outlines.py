"""Where the frames show the scene's outlines: along each one's normal, at the edge of that thing's colours."""

from dataclasses import dataclass

import cv2
import numpy as np

from flowrl.envs.so101.twin.pixels import Classifier
from flowrl.envs.so101.twin.scene import ARM, FIRST_OBJECT, Poses, Scene, View

_POINTS = 64  # on each outline, in each frame
_JAW_POINTS = 24  # for a camera on the gripper, which sees the same jaws in every frame
# In metres: cables run along the arm's upper links, the objects' sizes are given, and one may slip as it is grasped.
_SHAPE_ERROR = {"gripper": 0.001, "links": 0.004, "resting": 0.0005, "carried": 0.001}
_TAPER = 0.2  # by which a container's wall may lean in from its rim
_BLUR = 2  # pixels
_POINT_WEIGHT = 0.05  # against the priors, since neighbouring points share their errors


@dataclass(frozen=True)
class Edges:
    """Points on the scene's outlines in one camera, and where the frames show them."""

    camera: str
    moment: np.ndarray
    label: np.ndarray
    body: np.ndarray  # that a point on the arm moves with
    place: np.ndarray  # the `Scene.row` of the object that it is on, or -1
    local: np.ndarray  # (points, 3), in the frame of that body or object
    normal: np.ndarray  # (points, 2)
    target: np.ndarray  # (points, 2), in pixels
    std: np.ndarray  # pixels

    def residuals(self, scene: Scene, poses: Poses) -> np.ndarray:
        """From each point to its edge, along its normal."""
        origins, axes = _frames_in_the_mount(scene, self.camera, poses, self.moment, self.label, self.body)
        camera = scene.cameras[self.camera]
        points = origins + np.einsum("pij,pj->pi", axes, self.local)
        pixels, depth = scene.stands[self.camera].project(camera, points, scene.episodes[self.moment])
        inwards = np.where(self.label == ARM, scene.slimness, 0) * camera.focal / depth
        return (((pixels - self.target) * self.normal).sum(1) - inwards)[:, None]

    def weights(self, squared: np.ndarray) -> np.ndarray:
        """Cauchy's."""
        return _POINT_WEIGHT / (self.std**2 + squared / 2)


def classifier_for(scene: Scene, camera: str, frames: np.ndarray, views: list[View], margin: int) -> Classifier:
    labels = np.stack([view.labels for view in views])
    is_fixed = not scene.cameras[camera].on_gripper
    count = FIRST_OBJECT + len(scene.names)
    # From afar, a carried object is easily confused with the gripper, so its colours are learned where it rests.
    for own, moment in zip(labels, scene.moments if is_fixed else (), strict=False):
        own[np.isin(own, list(map(scene.label, moment.carried)))] = count
    return Classifier(frames, labels, count, margin, is_fixed)


def find_edges(
    scene: Scene, camera: str, frames: np.ndarray, views: list[View], classifier: Classifier, reach: int
) -> Edges:
    """`reach` is how far to look, in pixels."""
    fitted = scene.cameras[camera]
    model = scene.arm.model
    rng = np.random.default_rng(0)
    found = [(np.empty((0, 2)), np.empty((0, 2)), *np.empty((7, 0)))]
    for number, (moment, frame, view) in enumerate(zip(scene.moments, frames, views, strict=True)):
        kinds = {ARM: "gripper"} | {scene.label(name): "resting" for name in sorted(moment.resting)}
        kinds |= {scene.label(name): "carried" for name in moment.carried}
        for label, kind in kinds.items():
            count = _JAW_POINTS if label == ARM and fitted.on_gripper else _POINTS
            pixels, normals = _outline(view, label, count, rng)
            shifts = _shifts_to_the_edge(frame, view, label, pixels, normals, classifier, reach)
            columns, rows = pixels.T
            body = model.geom_bodyid[view.geoms[rows, columns]]
            place = -1 if label == ARM else scene.row(moment.episode, label, kind == "carried")
            about = np.broadcast_arrays(shifts, _SHAPE_ERROR[kind], body, number, label, place)
            usable = np.isfinite(shifts) & (body != model.body("base").id)  # the base never leaves the background
            found.append(tuple(part[usable] for part in (pixels, normals, view.depth[rows, columns], *about)))
    pixels, normals, depth, shifts, shape_error, *indices = map(np.concatenate, zip(*found, strict=True))
    body, moments, labels, places = (each.astype(int) for each in indices)

    origins, axes = _frames_in_the_mount(scene, camera, Poses(scene), moments, labels, body)
    points = scene.stands[camera].unproject(fitted, pixels, depth, scene.episodes[moments])
    local = np.einsum("pij,pi->pj", axes, points - origins)
    shape_error[(labels == ARM) & (body < model.body("gripper").id)] = _SHAPE_ERROR["links"]
    for name in scene.containers:
        own = labels == scene.label(name)
        shape_error[own] += _TAPER * (scene.arm.extents[name].half[2] - local[own, 2]).clip(0)
    std = np.hypot(np.hypot(0.7, reach / 8), shape_error * fitted.focal / depth)
    return Edges(camera, moments, labels, body, places, local, normals, pixels + shifts[:, None] * normals, std)


def _outline(view: View, label: int, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The (column, row) of pixels where this label is in front of what lies beside it, and their outward normals."""
    mask = (view.labels == label).astype(np.uint8)
    rim = cv2.findNonZero(mask - cv2.erode(mask, np.ones((3, 3), np.uint8)))
    pixels = np.empty((0, 2), int) if rim is None else rng.permutation(rim.reshape(-1, 2))[:count]
    down, right = np.mgrid[-2:3, -2:3].reshape(2, -1)
    rows, columns = (
        (pixels[:, 1:] + down).clip(0, mask.shape[0] - 1),
        (pixels[:, :1] + right).clip(0, mask.shape[1] - 1),
    )
    outside = 1 - mask[rows, columns]
    normals = outside @ (np.stack([right, down], 1) * np.exp(-(right**2 + down**2) / 6)[:, None])
    length = np.linalg.norm(normals, axis=1)
    own_depth = view.depth[pixels[:, 1], pixels[:, 0]]
    is_in_front = np.where(outside, view.depth[rows, columns], np.inf).min(1, initial=np.inf) > own_depth
    usable = is_in_front & (length > 2)
    return pixels[usable], normals[usable] / length[usable, None]


def _shifts_to_the_edge(
    frame: np.ndarray,
    view: View,
    label: int,
    pixels: np.ndarray,
    normals: np.ndarray,
    classifier: Classifier,
    reach: int,
) -> np.ndarray:
    """How far the frame's edge lies outside the rendered one, or NaN where there is none within `reach`."""
    lines = np.rint(pixels[:, None] + np.arange(-reach, reach + 1)[:, None] * normals[:, None]).astype(int)
    columns, rows = lines[..., 0].clip(0, frame.shape[1] - 1), lines[..., 1].clip(0, frame.shape[0] - 1)

    def edge(inside: np.ndarray) -> np.ndarray:
        """The step from inside to outside that fits best."""
        position = np.cumsum(inside - 0.5, axis=1).argmax(1)
        return np.where((position > 0) & (position < 2 * reach), position, np.nan)

    # Video blurs an edge, and the classifier counts that blur as foreground. The steepest change nearby is unbiased.
    rendered = view.labels[rows, columns]
    classified = edge(classifier.probabilities(frame, rows, columns, classifier.among(rendered))[..., label])
    steepness = np.square(np.diff(frame[rows, columns].astype(np.float32), axis=1)).sum(-1) + 1e-3
    steepness *= np.abs(np.arange(2 * reach) - classified[:, None] + 0.5) < _BLUR
    sharpest = (steepness * np.arange(2 * reach)).sum(1) / np.where(np.isnan(classified), np.nan, steepness.sum(1))
    return sharpest - edge(rendered == label)


def _frames_in_the_mount(
    scene: Scene, camera: str, poses: Poses, moment: np.ndarray, label: np.ndarray, body: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The origin and the axes of each point's body or object, in the frame that the camera is mounted in."""
    links = poses.links(0)
    origins, axes = (each[moment, body] for each in links)
    on_object = label >= FIRST_OBJECT
    which = moment[on_object], label[on_object] - FIRST_OBJECT
    origins[on_object], axes[on_object] = (each[which] for each in poses.objects())
    if not scene.cameras[camera].on_gripper:
        return origins, axes
    gripper = scene.arm.model.body("gripper").id
    mount = links[0][moment, gripper]
    mount_axes = links[1][moment, gripper]
    return np.einsum("pij,pi->pj", mount_axes, origins - mount), mount_axes.transpose(0, 2, 1) @ axes
