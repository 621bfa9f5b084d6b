"""Whether a scene is right: by the recordings that were held out, and by regions, where the fit used outlines."""

import math
from dataclasses import dataclass

import numpy as np

from flowrl.envs.so101.twin.aims import Aims
from flowrl.envs.so101.twin.scene import Poses
from flowrl.envs.so101.twin.sightings import classifiers_for, shown_places, sightings
from flowrl.envs.so101.twin.survey import Survey

_MOSTLY = 0.75  # of a camera's sightings
_OF_EACH_KIND = 0.6
_ENOUGH = 6  # sightings, to judge a kind by
_OF_THE_FLOW = 0.15  # shadows and objects have their share
_SHOWN = 0.75  # of the recordings in which an object is expected
# How many of the fit's standard deviations an object may be off. Fixed cameras see depth weakly.
_DEVIATIONS_WITH_A_WRIST_CAMERA = 2
_DEVIATIONS_WITHOUT = 3.5
_WORST_AIM = 5  # times what a habit explains


@dataclass(frozen=True)
class CameraFit:
    sightings: int  # of the objects, and of the arm in a fixed camera
    found: int  # of those, where the twin has them
    worst_kind: float  # the least share that is close: of the arm's, or of one object's at rest or carried
    explained_flow: float | None  # the share of the table's, for a camera on the gripper that sees any


@dataclass(frozen=True)
class Verdict:
    cameras: dict[str, CameraFit]
    is_shown: np.ndarray  # (episodes, objects): whether the frames show it at its place
    uncertainty: float  # metres by which the objects may be off
    misfits: list[str]


def judge(survey: Survey, tolerance: float) -> Verdict:
    """`tolerance` is the most uncertainty that will do."""
    scene = survey.scene
    seen = sightings(scene, survey.frames, classifiers_for(scene, survey.frames))
    held_out = seen[scene.held_out[seen.episode]]
    near = [name for name, camera in scene.cameras.items() if camera.on_gripper]
    if near:
        # From afar, a carried object is hard to tell from the jaws.
        held_out = held_out[held_out.is_resting | (held_out.thing < 0) | held_out.camera.isin(near)]
    cameras = {}
    for name in scene.cameras:
        own = held_out[held_out.camera == name]
        explained = survey.flows[name].explained_share(scene) if name in survey.flows else None
        kinds = [kind.mean() for _, kind in own.groupby(["thing", "is_resting"]).is_close if len(kind) >= _ENOUGH]
        cameras[name] = CameraFit(len(own), int(own.is_found.sum()), float(min(kinds, default=1)), explained)
    is_shown = shown_places(scene, seen)
    misfits = [
        misfit for name, fit in cameras.items() if (misfit := _of_a_camera(name, fit, scene.cameras[name].on_gripper))
    ]
    deviations = _DEVIATIONS_WITH_A_WRIST_CAMERA if near else _DEVIATIONS_WITHOUT
    uncertainty = deviations * _deviation(survey, is_shown)
    misfits = misfits or _of_the_objects(survey, is_shown) or _of_the_uncertainty(uncertainty, tolerance)
    return Verdict(cameras, is_shown, uncertainty, misfits)


def _deviation(survey: Survey, is_shown: np.ndarray) -> float:
    """Of the least certain object, in a typical recording."""
    typical = [
        np.median(each[shown]) for each, shown in zip(survey.uncertainty.T, is_shown.T, strict=True) if shown.any()
    ]
    return float(max(typical, default=0))


def _of_the_uncertainty(uncertainty: float, tolerance: float) -> list[str]:
    if uncertainty <= tolerance:
        return []
    return [
        f"The frames leave the objects' places open by {1000 * uncertainty:.1f} mm, where {1000 * tolerance:g} are "
        "allowed. Record with a wrist camera too, or record more episodes. If the task forgives such an error, set "
        f"tolerance={math.ceil(1000 * uncertainty) / 1000}, and the twin is randomised that much more widely."
    ]


def _of_a_camera(name: str, fit: CameraFit, on_gripper: bool) -> str | None:
    moves_as_expected = (fit.explained_flow or 0) > _OF_THE_FLOW
    is_found = fit.found >= _MOSTLY * fit.sightings and fit.worst_kind >= _OF_EACH_KIND
    if is_found and (fit.sightings or moves_as_expected):
        return None
    setting = f"env.camera_poses.{name}"
    mount = "table" if on_gripper else "gripper"
    remedy = (
        "check the objects' sizes, that nothing hides them, and that they differ from the arm in colour. Or say "
        f"by eye where it is, in metres ahead of the arm, to its left and up: '{setting}.position=[X,Y,Z]'"
    )
    if on_gripper and fit.explained_flow is None:
        remedy = "name the object's `color` in the task file, or record again on a table with a pattern"
    elif on_gripper and not moves_as_expected:
        remedy = "its picture does not move as the joints do: tighten it, and record again"
    return (
        f"The camera {name} fits badly: {fit.found} of {fit.sightings} things are where the twin has them, and of one "
        f"kind {fit.worst_kind:.0%}. If it is on the {mount}, set {setting}.mount={mount}. Otherwise, {remedy}."
    )


def _of_the_objects(survey: Survey, is_shown: np.ndarray) -> list[str]:
    scene = survey.scene
    expected = np.isfinite(scene.places).all(-1).sum(0)
    if unseen := [name for name, few in zip(scene.names, is_shown.sum(0) < _SHOWN * expected, strict=True) if few]:
        return [
            f"The frames often do not show the {unseen[0]} where the jaws took or left it. Check its size in the task "
            "file, that a camera sees it before the grasp, and that its colour is not the arm's."
        ]
    misses = Aims(scene, held_out=True).residuals(scene, Poses(scene))
    if len(misses) and np.abs(np.median(misses, axis=0)).max() > _WORST_AIM:
        return ["The jaws would close beside what they grasp. Check that object's size, and env.units."]
    return []
