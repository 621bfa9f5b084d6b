"""Fits the cameras, the joints' zeros, the table and the objects to the frames, from coarse to fine."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from flowrl.data.recordings import camera_name
from flowrl.envs.so101.cameras import CAMERAS, CameraPose
from flowrl.envs.so101.env import SO101Env
from flowrl.envs.so101.lens import MOST_DISTORTION, pinhole_size
from flowrl.envs.so101.tasks.task_file import Start, TaskFile
from flowrl.envs.so101.twin import appearance, outlines, search
from flowrl.envs.so101.twin.camera import Camera
from flowrl.envs.so101.twin.grasps import find_carries, symmetry
from flowrl.envs.so101.twin.motion import Motion
from flowrl.envs.so101.twin.report import CameraFit
from flowrl.envs.so101.twin.scene import ARM, Scene

log = logging.getLogger(__name__)
SIDE = 320  # pixels: larger frames are shrunk to this
# Coarse to fine: how far edges are looked for, as a share of the frame's height, and in how many rounds.
_FIXED_ROUNDS = ((0.06, 2), (0.03, 2))
_ALL_ROUNDS = ((0.035, 2), (0.02, 2))
_LAST_ROUNDS = ((0.025, 2), (0.015, 4))
_ROLL_SEARCHES = 5
_GRIPPER_REACH = 3  # times as far, since things are close to such a camera


@dataclass
class Survey:
    """What the frames show."""

    scene: Scene
    frames: dict[str, np.ndarray]  # by camera: (moments, height, width, 3)
    symmetries: np.ndarray  # of each object
    fits: dict[str, CameraFit] = field(default_factory=dict)  # of the cameras that were found
    colors: dict[str | None, np.ndarray] = field(default_factory=dict)  # of the objects, and under None of the arm


def first_scene(motions: list[Motion], task: TaskFile, meshes: str | None) -> Scene:
    """As the joints alone show it."""
    return Scene(_stage(task, {}, meshes), motions, [find_carries(motion, task) for motion in motions])


def survey(scene: Scene, task: TaskFile, hints: Mapping[str, Mapping[str, Any]], meshes: str | None) -> Survey:
    """Fit the cameras, the joints' zeros, the table's height and the objects' places. `hints` are by camera."""
    log.info("Reading %d frames of each camera.", len(scene.moments))
    frames = {camera_name(key): _frames_at_the_moments(scene, key) for key in scene.motions[0].log.videos}
    poses = {name: _first_pose(name, clip, hints.get(name, {})) for name, clip in frames.items()}
    scene.arm = _stage(task, poses, meshes)
    scene.cameras = {name: Camera.of(pose, frames[name].shape[1:3]) for name, pose in poses.items()}
    symmetries = np.array([symmetry(task.objects[name], scene.arm.extents[name].half) for name in scene.names])
    found = {name: clip for name, clip in frames.items() if "position" in hints.get(name, {})}
    result = Survey(scene, frames, symmetries)

    def refine(cameras: Mapping[str, np.ndarray], schedule: tuple[tuple[float, int], ...]) -> dict[str, float]:
        for share, rounds in schedule:
            reaches = {name: share * (_GRIPPER_REACH if scene.cameras[name].on_gripper else 1) for name in cameras}
            errors = outlines.refine(scene, frames, reaches, rounds)
        return errors

    fixed = {name: clip for name, clip in frames.items() if not scene.cameras[name].on_gripper}
    for name in sorted(fixed.keys() - found.keys()):
        log.info("Searching for the fixed camera %r.", name)
        scene.cameras[name] = search.find_fixed_camera(scene, frames[name])
        found[name] = frames[name]
    given = {
        name: np.array(thing.rgba[:3]) for name, thing in task.objects.items() if "color" in thing.model_fields_set
    }
    if fixed:
        refine(fixed, _FIXED_ROUNDS)
        for _ in range(_ROLL_SEARCHES):  # the camera has made up for some of a wrong roll
            if not outlines.find_the_roll(scene, fixed):
                break
            refine(fixed, _FIXED_ROUNDS)
        result.colors = appearance.measure_colors(scene, fixed)
    for name in sorted(frames.keys() - found.keys()):
        log.info("Searching for the camera %r on the gripper.", name)
        colors = {thing: color for thing, color in result.colors.items() if thing} | given
        if camera := search.find_gripper_camera(scene, frames[name], colors):
            scene.cameras[name] = camera
            found[name] = frames[name]
    if not found:
        return result

    log.info("Fitting the cameras, the joints' zeros, the table and the objects together.")
    refine(found, _ALL_ROUNDS)
    if scene.stretch > 0.5:
        return result
    scene.stretch = 0.0
    scene.doubts_units = False
    outlines.try_other_yaws(scene, found, symmetries)
    for name, error in refine(found, _LAST_ROUNDS).items():
        classifier = outlines.classifier_for(scene, name, frames[name], scene.views(name), 4)
        both, either = outlines.overlap(scene, name, frames[name], classifier)[..., ARM:].sum((1, 2))
        result.fits[name] = CameraFit(min(error, SIDE), float(both / max(either, 1)))
    result.colors = appearance.measure_colors(scene, found)
    return result


def _stage(task: TaskFile, poses: Mapping[str, CameraPose], meshes: str | None) -> SO101Env:
    """An env that is only ever posed and rendered, so its initial states do not matter."""
    anywhere = Start.model_validate({"x": 0, "y": 0})
    objects = {name: thing.model_copy(update={"start": anywhere}) for name, thing in task.objects.items()}
    staged = task.model_copy(update={"objects": objects, "instruction": ["-"]})
    return SO101Env(
        staged,
        pinhole_size((SIDE, SIDE), MOST_DISTORTION),
        camera_poses={name: asdict(pose) for name, pose in poses.items()},
        meshes=meshes,
    )


def _frames_at_the_moments(scene: Scene, key: str) -> np.ndarray:
    clips = []
    for episode, motion in enumerate(scene.motions):
        steps = [moment.step for moment in scene.moments if moment.episode == episode]
        clips.append(motion.log.videos[key](steps))
    return np.concatenate(clips)


def _first_pose(name: str, frames: np.ndarray, hint: Mapping[str, Any]) -> CameraPose:
    """The built-in camera on the same mount, but for what the `hint` says."""
    on_gripper = hint["mount"] == "gripper" if "mount" in hint else search.is_on_gripper(name, frames)
    return CameraPose(**asdict(CAMERAS["wrist" if on_gripper else "front"]) | dict(hint))
