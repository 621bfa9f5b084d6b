"""Finds each object in each frame by its whole region, near where the scene has it."""

import itertools
from collections.abc import Iterable, Mapping

import cv2
import numpy as np
import pandas as pd

from flowrl.envs.so101.twin.outlines import classifier_for
from flowrl.envs.so101.twin.pixels import Classifier
from flowrl.envs.so101.twin.scene import ARM, Scene

_CLOSE_PIXELS, _CLOSE_METRES = 2, 0.003  # a sighting is close within either
_SEARCH = 3  # times that
_SMALLEST = 30  # pixels
_OF_ITS_COLOURS = 0.5
_AROUND, _GRID = 0.08, 0.005  # metres
_SPOTS = np.array(list(itertools.product((-0.7, 0, 0.7), repeat=2)))  # on an object, in half sides
_COLUMNS = {"camera": str, "episode": int, "thing": int, "is_resting": bool, "share": float, "is_close": bool}


def classifiers_for(scene: Scene, frames: Mapping[str, np.ndarray]) -> dict[str, Classifier]:
    return {name: classifier_for(scene, name, clip, scene.views(name), 4) for name, clip in frames.items()}


def sightings(scene: Scene, frames: Mapping[str, np.ndarray], classifiers: Mapping[str, Classifier]) -> pd.DataFrame:
    """A row for each object that a frame should show, and for the arm in a fixed camera, whose `thing` is -1.

    `share` is how much of its rendered region has its colours, and `is_close` whether no match farther off is better.
    """
    rows = []
    for camera, classifier in classifiers.items():
        fitted = scene.cameras[camera]
        for moment, frame, view in zip(scene.moments, frames[camera], scene.views(camera), strict=True):
            things = {scene.label(name): name in moment.resting for name in sorted(moment.resting | moment.carried)}
            for label, is_resting in (things if fitted.on_gripper else things | {ARM: False}).items():
                region = view.labels == label
                if region.sum() >= _SMALLEST:
                    close = max(_CLOSE_PIXELS, _CLOSE_METRES * fitted.focal / np.median(view.depth[region]))
                    share, offset = _match(frame, view.labels, label, classifier, round(_SEARCH * close))
                    rows.append((camera, moment.episode, label - ARM - 1, is_resting, share, offset <= close))
    seen = pd.DataFrame(rows, columns=list(_COLUMNS)).astype(_COLUMNS)
    return seen.assign(is_found=seen.is_close & (seen.share > _OF_ITS_COLOURS))


def _match(
    frame: np.ndarray, labels: np.ndarray, label: int, classifier: Classifier, reach: int
) -> tuple[float, float]:
    region = labels == label
    left, top, width, height = cv2.boundingRect(region.astype(np.uint8))
    rows, columns = np.mgrid[top - reach : top + height + reach, left - reach : left + width + reach]
    window = rows.clip(0, frame.shape[0] - 1), columns.clip(0, frame.shape[1] - 1)
    chances = classifier.probabilities(frame, *window, classifier.among(labels[window].ravel()))
    template = region[top : top + height, left : left + width].astype(np.float32)
    shares = cv2.matchTemplate(chances[..., label].astype(np.float32), template / template.sum(), cv2.TM_CCORR)
    distances = np.hypot(*np.mgrid[-reach : reach + 1, -reach : reach + 1])
    # What the picture's edge or the jaws cut off matches equally well over some way.
    return float(shares[reach, reach]), float(distances[shares >= 0.98 * shares.max()].min())


def by_place(scene: Scene, seen: pd.DataFrame, column: str, how: str = "mean") -> np.ndarray:
    """(episodes, objects): an aggregate over the sightings of an object at rest, or 0."""
    values = seen[seen.is_resting].groupby(["episode", "thing"])[column].agg(how)
    places = pd.MultiIndex.from_product(list(map(range, scene.places.shape[:2])))
    return values.reindex(places, fill_value=0).to_numpy(float).reshape(scene.places.shape[:2])


def shown_places(scene: Scene, seen: pd.DataFrame, fewest: int = 1) -> np.ndarray:
    """(episodes, objects): whether the frames show it at its place."""
    return (by_place(scene, seen, "is_found") >= 0.5) & (by_place(scene, seen, "is_found", "sum") >= fewest)


def choose_places(scene: Scene, frames: Mapping[str, np.ndarray], candidates: Iterable[np.ndarray]) -> None:
    """An outline cannot move far. So for each object in each episode, keep the best of its own place and of these."""
    classifiers = classifiers_for(scene, frames)
    places = np.stack([scene.places, *candidates])
    shares = []
    for scene.places in places:
        shares.append(by_place(scene, sightings(scene, frames, classifiers), "share"))
    scene.places = np.take_along_axis(places, np.argmax(shares, axis=0)[None, ..., None], axis=0)[0]


def search_for_places(scene: Scene, frames: Mapping[str, np.ndarray], classifiers: Mapping[str, Classifier]) -> None:
    """Put each object whose place is unknown where the frames best show its colours, around the known places."""
    origins, axes = (each[:, scene.arm.model.body("gripper").id] for each in scene.link_poses())
    for thing, name in enumerate(scene.names):
        places = scene.places[:, thing]
        known = places[np.isfinite(places).all(1)]
        if not len(known):
            continue
        ends = zip(known[:, :2].min(0) - _AROUND, known[:, :2].max(0) + _AROUND, strict=True)
        middles = np.stack(np.meshgrid(*(np.arange(*each, _GRID) for each in ends)), axis=-1).reshape(-1, 2)
        half = scene.arm.extents[name].half
        spots = middles[:, None] + half[:2].min() * _SPOTS
        points = np.dstack([spots, np.full(spots.shape[:2], scene.table_height + half[2])])
        for episode in np.flatnonzero(np.isnan(places).any(1)):
            scores = np.zeros(len(middles))
            for moment, camera in itertools.product(np.flatnonzero(scene.episodes == episode), classifiers):
                fitted = scene.cameras[camera]
                pixels, _ = fitted.project((points - origins[moment]) @ axes[moment] if fitted.on_gripper else points)
                scores += _chances(frames[camera][moment], pixels, classifiers[camera])[..., scene.label(name)].mean(1)
            places[episode] = (*middles[scores.argmax()], np.median(known[:, 2]))


def _chances(frame: np.ndarray, pixels: np.ndarray, classifier: Classifier) -> np.ndarray:
    """Of each label. They are 0 outside the frame."""
    inside = pixels.clip(0, (frame.shape[1] - 1, frame.shape[0] - 1))
    columns, rows = np.moveaxis(inside.round().astype(int), -1, 0)
    return classifier.probabilities(frame, rows, columns) * (inside == pixels).all(-1, keepdims=True)
