"""Refines a scene by moving its outlines onto those in the frames.

Each round renders the scene, looks along the normals of its outlines for the edges in the frames, and takes one
Gauss-Newton step on the cameras, the joints' zeros, the table's height and every object's place at once.
"""

import copy
from collections.abc import Mapping
from dataclasses import dataclass

import cv2
import numpy as np
from scipy import sparse

from flowrl.envs.so101.twin.pixels import Classifier
from flowrl.envs.so101.twin.scene import ARM, FIRST_OBJECT, ROLL, Scene, View

_POINTS = 32  # on each outline, in each frame
_JAW_POINTS = 3  # for a camera on the gripper, which sees the same jaws in every frame
_SHAPE_ERROR = {"arm": 0.008, "object": 0.0005}  # metres: our arm is made of boxes, and the objects' sizes are given
_BLUR = 2  # pixels
_POINT_WEIGHT = 0.05  # against the priors, since neighbouring points share their errors
# The unknowns, in order: four joint zeros, the frames' lag, the readings' stretch, the table's height and the arm's
# slimness; then eight for each camera; then three for each place.
# Pan's zero turns the whole desk, so it cannot be seen, and the jaw's is found from the replays.
_ZEROS = slice(1, 5)
_SHARED = 8  # unknowns
_PER_CAMERA = 8
_SHARED_PRIOR = np.array([*np.radians([5] * 4), 2, 0.7, 0.02, 0.003])  # standard deviations
_CAMERA_STEP = np.array([0.05] * 3 + [0.1] * 5)  # only keeps a step short
_PLACE_PRIOR = np.array([0.02, 0.02, 0.5])
_ROLLS = np.radians(np.arange(-165, 181, 15))
_FINE_ROLLS = np.radians(np.arange(-9, 10, 3))
_ROLL_MOMENTS = 24
_CLEARLY_BETTER = 0.1  # of the range of the errors over the turn
_PROBE = 1e-3  # for derivatives, in units of those


@dataclass(frozen=True)
class Edges:
    """Points on the scene's outlines in one camera, and where the frames show them."""

    moment: np.ndarray
    body: np.ndarray  # of the arm that a point is on, or 0
    place: np.ndarray  # of the object that it is on, as a row of the scene's flattened places, or -1
    local: np.ndarray  # (points, 3), in the frame of that body or place
    normal: np.ndarray  # (points, 2)
    target: np.ndarray  # (points, 2), in pixels
    std: np.ndarray  # pixels


def classifier_for(scene: Scene, camera: str, frames: np.ndarray, views: list[View], margin: int) -> Classifier:
    labels = np.stack([view.labels for view in views])
    is_fixed = not scene.cameras[camera].on_gripper
    return Classifier(frames, labels, FIRST_OBJECT + len(scene.names), margin, is_fixed)


def refine(
    scene: Scene, frames: Mapping[str, np.ndarray], reaches: Mapping[str, float], rounds: int
) -> dict[str, float]:
    """Returns the median distance between outlines and edges for each camera, in pixels.

    Args:
        reaches: The cameras to use, and how far to look for an edge in each, as a share of the frame's height.
    """
    classifiers: dict[str, Classifier] = {}
    for _ in range(rounds):
        edges = {}
        pixels = {}
        for name, share in reaches.items():
            pixels[name] = max(4, round(share * scene.cameras[name].size[0]))
            views = scene.views(name)
            if name not in classifiers:
                classifiers[name] = classifier_for(scene, name, frames[name], views, pixels[name] // 2 + 1)
            edges[name] = _find_edges(scene, name, frames[name], views, classifiers[name], pixels[name])
        _step(scene, edges, pixels)
    distances = _distances(scene, edges, scene.link_poses())
    return {name: float(np.median(np.abs(each))) if len(each) else np.inf for name, each in distances.items()}


def _find_edges(
    scene: Scene, camera: str, frames: np.ndarray, views: list[View], classifier: Classifier, reach: int
) -> Edges:
    lens = scene.cameras[camera]
    model = scene.arm.model
    rng = np.random.default_rng(0)
    found = [(np.empty((0, 2)), np.empty((0, 2)), *np.empty((5, 0)))]
    for number, (moment, frame, view) in enumerate(zip(scene.moments, frames, views, strict=True)):
        resting = [FIRST_OBJECT + scene.names.index(name) for name in sorted(moment.resting)]
        for label in (ARM, *resting):
            count = _JAW_POINTS if label == ARM and lens.on_gripper else _POINTS
            pixels, normals = _outline(view, label, count, rng)
            shifts = _shifts_to_the_edge(frame, view, label, pixels, normals, classifier, reach)
            columns, rows = pixels.T
            body = model.geom_bodyid[view.geoms[rows, columns]] * (label == ARM)
            owner = -1 if label == ARM else moment.episode * len(scene.names) + label - FIRST_OBJECT
            usable = np.isfinite(shifts) & (body != model.body("base").id)  # the base never leaves the background
            parts = (pixels, normals, shifts, view.depth[rows, columns], *np.broadcast_arrays(body, owner, number))
            found.append(tuple(part[usable] for part in parts))
    pixels, normals, shifts, depth, *indices = map(np.concatenate, zip(*found, strict=True))
    body, place, moments = (each.astype(int) for each in indices)

    links = scene.link_poses()
    origins, axes = _frames_in_the_mount(scene, camera, links, moments, body, place)
    local = np.einsum("pij,pi->pj", axes, lens.unproject(pixels, depth) - origins)
    shape_error = np.where(place < 0, _SHAPE_ERROR["arm"], _SHAPE_ERROR["object"]) * lens.focal / depth
    return Edges(moments, body, place, local, normals, pixels + shifts[:, None] * normals, np.hypot(0.7, shape_error))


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
    classified = edge(classifier.probabilities(frame, rows, columns)[..., label])
    steepness = np.square(np.diff(frame[rows, columns].astype(np.float32), axis=1)).sum(-1) + 1e-3
    steepness *= np.abs(np.arange(2 * reach) - classified[:, None] + 0.5) < _BLUR
    sharpest = (steepness * np.arange(2 * reach)).sum(1) / np.where(np.isnan(classified), np.nan, steepness.sum(1))
    return sharpest - edge(view.labels[rows, columns] == label)


def _frames_in_the_mount(
    scene: Scene,
    camera: str,
    links: tuple[np.ndarray, np.ndarray],
    moment: np.ndarray,
    body: np.ndarray,
    place: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The origin and the axes of each point's body or place, in the frame that the camera is mounted in."""
    origins = links[0][moment, body]
    axes = links[1][moment, body]
    on_object = place >= 0
    x, y, yaw = scene.places.reshape(-1, 3)[place[on_object]].T
    cos = np.cos(yaw)
    sin = np.sin(yaw)
    zero = np.zeros_like(yaw)
    origins[on_object] = np.stack([x, y, zero + scene.table_height], axis=1)
    axes[on_object] = np.stack([cos, -sin, zero, sin, cos, zero, zero, zero, zero + 1], axis=1).reshape(-1, 3, 3)
    if not scene.cameras[camera].on_gripper:
        return origins, axes
    gripper = scene.arm.model.body("gripper").id
    mount = links[0][moment, gripper]
    mount_axes = links[1][moment, gripper]
    return np.einsum("pij,pi->pj", mount_axes, origins - mount), mount_axes.transpose(0, 2, 1) @ axes


def _distances(scene: Scene, edges: Mapping[str, Edges], links: tuple[np.ndarray, np.ndarray]) -> dict[str, np.ndarray]:
    """From each point to its edge, along its normal, in pixels."""
    distances = {}
    for name, own in edges.items():
        origins, axes = _frames_in_the_mount(scene, name, links, own.moment, own.body, own.place)
        camera = scene.cameras[name]
        pixels, depth = camera.project(origins + np.einsum("pij,pj->pi", axes, own.local))
        inwards = np.where(own.place < 0, scene.slimness, 0) * camera.focal / depth
        distances[name] = ((pixels - own.target) * own.normal).sum(1) - inwards
    return distances


def _move(scene: Scene, change: np.ndarray) -> None:
    shared, cameras, places = np.split(change, [_SHARED, _SHARED + _PER_CAMERA * len(scene.cameras)])
    scene.offsets = scene.offsets + np.pad(shared[:4], 1)
    scene.lag += shared[4]
    scene.stretch += shared[5] * scene.doubts_units
    scene.table_height += shared[6]
    scene.slimness += shared[7]
    by_camera = zip(scene.cameras.items(), cameras.reshape(-1, _PER_CAMERA), strict=True)
    scene.cameras = {name: camera.moved(own).more_distorted(own[-1]) for (name, camera), own in by_camera}
    scene.places = scene.places + places.reshape(scene.places.shape)


def _step(scene: Scene, edges: Mapping[str, Edges], reaches: Mapping[str, int]) -> None:
    place_count = scene.places.size // 3
    scales = np.concatenate([_SHARED_PRIOR, *[_CAMERA_STEP] * len(scene.cameras), *[_PLACE_PRIOR] * place_count])
    dense = len(scales) - 3 * place_count
    links = scene.link_poses()

    def distances_after(columns: slice) -> np.ndarray:
        moved = copy.copy(scene)
        change = np.zeros(len(scales))
        change[columns] = _PROBE * scales[columns]
        _move(moved, change)
        moves_the_arm = change[:6].any()
        return np.concatenate(list(_distances(moved, edges, moved.link_poses() if moves_the_arm else links).values()))

    # A point depends on one place only, so all places are varied at once.
    now = distances_after(slice(0))
    groups = [slice(column, column + 1) for column in range(dense)] + [slice(dense + n, None, 3) for n in range(3)]
    slopes = np.stack([distances_after(group) - now for group in groups], axis=1) / _PROBE
    place = np.concatenate([own.place for own in edges.values()]).clip(0)
    columns = np.hstack([np.tile(np.arange(dense), (len(now), 1)), dense + 3 * place[:, None] + np.arange(3)])
    row_starts = np.arange(len(now) + 1) * len(groups)
    jacobian = sparse.csr_array((slopes.ravel(), columns.ravel(), row_starts), (len(now), len(scales)))

    from_the_prior = np.zeros(len(scales))
    zeros = (scene.offsets - scene.expected_offsets)[_ZEROS]
    from_the_prior[:_SHARED] = *zeros, scene.lag, scene.stretch, scene.table_height, scene.slimness
    from_the_prior[dense:] = np.nan_to_num(scene.places - scene.guessed_places()).ravel()
    from_the_prior[dense + 2 :: 3] = 0  # a yaw may have been turned by the object's symmetry
    std = np.concatenate([np.hypot(own.std, reaches[name] / 8) for name, own in edges.items()])
    step = np.zeros(len(scales))
    for _ in range(4):  # Cauchy's loss, by reweighting
        weights = _POINT_WEIGHT / (std**2 + (now + jacobian @ step) ** 2 / 2)
        normal_matrix = (jacobian.T @ (jacobian * weights[:, None])).toarray() + np.eye(len(scales))
        step = -np.linalg.solve(normal_matrix, jacobian.T @ (weights * now) + from_the_prior / scales)
    _move(scene, step * scales)


def overlap(scene: Scene, camera: str, frames: np.ndarray, classifier: Classifier) -> np.ndarray:
    """How many pixels of each label are in both the render and the frame, and in either: (2, episodes, labels)."""
    count = FIRST_OBJECT + len(scene.names)
    pixels = np.zeros((2, len(scene.motions), count))
    for moment, frame, view in zip(scene.moments, frames, scene.views(camera), strict=True):
        seen = classifier.label(frame, stride=2)
        rendered = view.labels[::2, ::2]
        both = np.bincount(seen[seen == rendered], minlength=count)
        either = np.bincount(seen.ravel(), minlength=count) + np.bincount(rendered.ravel(), minlength=count) - both
        pixels[:, moment.episode] += both, either
    return pixels


def try_other_yaws(scene: Scene, frames: Mapping[str, np.ndarray], symmetries: np.ndarray) -> None:
    """An outline cannot turn far. So try each object half of its symmetry further, and keep what overlaps more."""
    classifiers = {name: classifier_for(scene, name, frames[name], scene.views(name), 4) for name in frames}
    places = scene.places
    turns = np.array([0, 0.5])
    scores = []
    for turn in turns:
        scene.places = places + np.outer(turn * symmetries, [0, 0, 1])
        counts = [overlap(scene, name, frames[name], classifier) for name, classifier in classifiers.items()]
        scores.append(sum(both / (either + 1) for both, either in counts)[:, FIRST_OBJECT:])  # type: ignore[index]
    scene.places = places + (turns[np.argmax(scores, axis=0)] * symmetries)[..., None] * [0, 0, 1]


def find_the_roll(scene: Scene, frames: Mapping[str, np.ndarray]) -> bool:
    """`wrist_roll`'s zero is wherever it stood in calibration, so try the whole turn. Returns whether that moved it."""
    some = copy.copy(scene)
    chosen = np.random.default_rng(0).permutation(len(scene.moments))[:_ROLL_MOMENTS]
    some.moments = [scene.moments[number] for number in chosen]
    is_arm = {}
    for name, clip in frames.items():
        classifier = classifier_for(scene, name, clip, scene.views(name), 4)
        is_arm[name] = np.stack([classifier.label(clip[number]) == ARM for number in chosen])

    def disagreement(roll: float) -> int:
        some.offsets = np.where(np.arange(6) == ROLL, roll, scene.offsets)
        some.places = some.guessed_places()
        rendered = {name: np.stack([view.labels == ARM for view in some.views(name)]) for name in frames}
        return sum(int((rendered[name] != is_arm[name]).sum()) for name in frames)

    errors = np.array([disagreement(roll) for roll in _ROLLS])
    gain = disagreement(scene.offsets[ROLL]) - errors.min()
    # A zero near the usual one is left to the outlines, since a real gripper is not quite our boxes.
    if not scene.expected_offsets[ROLL] and gain <= _CLEARLY_BETTER * np.ptp(errors):
        return False
    best = min(_ROLLS[errors.argmin()] + _FINE_ROLLS, key=disagreement)
    has_moved = abs(best - scene.offsets[ROLL]) > np.radians(1)
    scene.offsets[ROLL] = scene.expected_offsets[ROLL] = best
    scene.places = scene.guessed_places()
    return bool(has_moved)
