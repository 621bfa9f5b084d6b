"""From an owner's recordings to a twin of their desk: an env file, a task file, photographs and replays."""

import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tqdm import tqdm

from flowrl.base.errors import require
from flowrl.base.yaml_files import rebased
from flowrl.data.agreement import possible_units
from flowrl.data.dataset import Dataset
from flowrl.data.recordings import camera_name
from flowrl.envs.so101.env import SO101Env
from flowrl.envs.so101.settings import OUTLINE, SO101Config
from flowrl.envs.so101.tasks.task_file import TaskFile, read_partial_task
from flowrl.envs.so101.twin import appearance, files, pictures
from flowrl.envs.so101.twin.inputs import read_motions
from flowrl.envs.so101.twin.motion import Motion, cap_needed, first_pose, top_speed
from flowrl.envs.so101.twin.replay import Outcome, replay_recording
from flowrl.envs.so101.twin.report import TwinReport
from flowrl.envs.so101.twin.servos import ServoFit, fit_servos
from flowrl.envs.so101.twin.starts import complete_task, first_places, known_places, workspace
from flowrl.envs.so101.twin.survey import Survey, first_scene
from flowrl.envs.so101.twin.verdict import judge
from flowrl.simulation import assets

log = logging.getLogger(__name__)
_TABLE_FORCE = 3.0  # newtons
_FOR_THE_JAW = 6  # recordings
# As `Randomization` has them. Recordings do not show mass or friction, and the light will change.
_VARYING = {"lighting": 0.4, "shadows": 0.75, "colors": 0.12, "image_color": 0.12, "textures": 0.15, "distractors": 4}
_VARYING |= {"mass": 0.5, "friction": 0.3, "object_size": 0.04, "servo_gains": 0.15}
# For each millimetre by which the fit is uncertain.
_GEOMETRY = {"camera_position": 0.0012, "wrist_camera_position": 0.0006, "camera_angle": 0.16, "camera_fovy": 0.16}
_GEOMETRY |= {"joint_offsets": 0.16}
_MILLIMETRES = (2.5, 15)  # at least, since a real arm has play that no fit shows, and at most


def fit_twin(
    dataset: Dataset, task_file: str, hints: SO101Config, episodes: int, tolerance: float, folder: Path, home: Path
) -> TwinReport:
    """Write it to `folder`, from where it will move to `home`. A twin that does not fit gets only its pictures.

    `hints` may give the units, the meshes, and the cameras' mounts and rough poses.
    """
    began = time.perf_counter()
    hints = replace(hints, meshes=hints.meshes or OUTLINE)
    task = read_partial_task(task_file)
    require(
        not (task.jointed or task.then or any(thing.start and thing.start.support for thing in task.objects.values())),
        f"flowrl.match cannot yet fit a task with a joint, with `then`, or whose objects start in or on others. "
        f"Remove those from {task_file}, or describe the desk in an env file of your own.",
    )
    found, units = _survey(dataset, task, hints, episodes)
    motions = found.scene.motions
    log.info("Fitting the servos.")
    servos = fit_servos(motions)

    verdict = judge(found, tolerance)
    colors = appearance.measure_colors(found.scene, found.frames)
    places = first_places(found, verdict.is_shown | bool(verdict.misfits))  # a misfit is still pictured
    task = complete_task(task, motions, places, colors)
    env: dict[str, Any] = {
        "task": files.write_task(folder, task),
        "units": units,
        "meshes": OUTLINE if hints.meshes == OUTLINE else str(assets.copy(Path(str(hints.meshes)), folder / "arm")),
        **_cameras(found, dataset),
        "desk": _arm(found, servos) | _surroundings(found, colors.get(None), folder) | {"workspace": workspace(task)},
    }
    jaw_errors = [each.jaw_error for each in _replay(env, found, places, _FOR_THE_JAW) if each.jaw_error is not None]
    env["desk"]["joint_offsets"][-1] += float(np.degrees(np.median(jaw_errors or [0])))
    outcomes = _replay(env, found, places, len(motions))
    replays = [outcome.replay for outcome in outcomes if outcome.replay]
    if replays:
        env["replays"] = files.write_replays(folder, home, dataset, replays)
    needed = _until_success(motions, outcomes)
    env["limits"] = {
        "joint_speed": max(top_speed(each.angles, each.fps) for each in needed),
        "table_force": _TABLE_FORCE,
    }
    env["desk"]["max_relative_target"] = cap_needed(needed).tolist()
    millimetres = float(np.clip(1000 * verdict.uncertainty, *_MILLIMETRES))
    env["randomize"] = _VARYING | {name: millimetres * spread for name, spread in _GEOMETRY.items()}
    pictures.cameras(found, SO101Env(**files.without_variation(env))).save(folder / "cameras.png")
    pictures.servos(servos, motions[0].fps, folder / "servos.png")

    failures = defaultdict(list)
    for motion, outcome in zip(motions, outcomes, strict=True):
        if outcome.failure:
            failures[outcome.failure].append(motion.log.episode)
    report = TwinReport(
        folder=str(home),
        recordings=len(motions),
        replayed=len(replays),
        not_replayed=dict(failures),
        replay_episodes=sum(outcome.tries for outcome in outcomes),
        cameras=verdict.cameras,
        uncertainty=verdict.uncertainty,
        servo_error=servos.rms_error,
        units=units,
        limits=env["limits"],
        desk=rebased(env["desk"], [str(folder)], "."),
        misfits=verdict.misfits or _of_the_replays(found, outcomes),
        undetermined=_undetermined(bool(jaw_errors)),
        seconds=time.perf_counter() - began,
    )
    if not report.misfits:
        files.write_env(folder, env)
    return report


def _survey(dataset: Dataset, task: TaskFile, hints: SO101Config, episodes: int) -> tuple[Survey, str]:
    """Where the numbers leave the units in doubt, the frames settle them."""
    motions, units = read_motions(dataset, task, hints, episodes)
    scene = first_scene(motions, task, hints.meshes)
    guessed = complete_task(task, motions, known_places(scene.names, scene.places), {})
    SO101Env(guessed, image_size=8).reset(seed=0)  # what cannot be a twin is refused before the fit
    scene.doubts_units = units == "degrees" and "range" in possible_units([motion.log for motion in motions])
    found = Survey(scene, task, hints.camera_poses, hints.meshes)
    found.find_the_cameras()
    if scene.stretch > 0.5:
        log.info("The frames show that the joints are in -100..100, and not in degrees. Fitting again.")
        return _survey(dataset, task, replace(hints, units="range"), episodes)
    scene.stretch = 0.0
    scene.doubts_units = False
    found.finish()
    return found, units


def _cameras(found: Survey, dataset: Dataset) -> dict[str, Any]:
    scene = found.scene
    height, width = max(dataset.cameras.values())
    poses = {}
    for key, (own_height, own_width) in dataset.cameras.items():
        aspect = None if own_width * height == width * own_height else own_width / own_height
        pose = replace(scene.cameras[camera_name(key)].pose(scene.table_height), aspect=aspect)
        poses[camera_name(key)] = {name: value for name, value in asdict(pose).items() if value is not None}
    return {"cameras": list(poses), "camera_poses": poses, "image_size": [height, width]}


def _until_success(motions: Sequence[Motion], outcomes: Sequence[Outcome]) -> Sequence[Motion]:
    """An owner who has failed, or is done, may yank the arm back."""
    pairs = zip(motions, outcomes, strict=True)
    return [motion.until(len(each.replay.actions)) for motion, each in pairs if each.replay] or motions


def _arm(found: Survey, servos: ServoFit) -> dict[str, Any]:
    pose, spread = first_pose(found.scene.motions)
    return {
        "fps": found.scene.motions[0].fps,
        "first_pose": pose.tolist(),
        "first_pose_spread": spread.tolist(),
        "joint_offsets": np.degrees(found.scene.offsets).tolist(),
        "table_height": float(found.scene.table_height),
        "stiffness": servos.stiffness,
        "damping": servos.damping,
        "backlash": servos.backlash,
        "delay": servos.delay,
        "camera_lag": max(0, round(found.scene.lag)),
    }


def _surroundings(found: Survey, arm_color: np.ndarray | None, folder: Path) -> dict[str, Any]:
    """Saves the photographs, and returns the settings that name them."""
    scene = found.scene
    settings: dict[str, Any] = {"backgrounds": {}, "table": str(folder / "table.png")}
    Image.fromarray(appearance.table_photo(scene, found.frames)).save(settings["table"])
    for number, name in enumerate(name for name in found.frames if not scene.cameras[name].on_gripper):
        settings["backgrounds"][name] = str(folder / f"background_{number}.png")
        Image.fromarray(appearance.background(scene, name, found.frames[name])).save(settings["backgrounds"][name])
    return settings if arm_color is None else settings | {"arm_color": arm_color.tolist()}


def _replay(env: dict[str, Any], found: Survey, places: list[dict[str, np.ndarray]], count: int) -> list[Outcome]:
    scene = found.scene
    unrendered: dict[str, Any] = files.without_variation(env) | {"image_size": 8}
    arm = SO101Env(**unrendered)
    arm.render_on_step = arm.render_on_reset = False
    turns = {name: bool(symmetry) for name, symmetry in zip(scene.names, found.symmetries, strict=True)}
    recordings = list(zip(scene.motions, scene.carries, places, strict=True))[:count]
    return [replay_recording(arm, *recording, turns) for recording in tqdm(recordings, "Replaying", leave=False)]


def _of_the_replays(found: Survey, outcomes: Sequence[Outcome]) -> list[str]:
    """Some recordings may well have failed, but not most."""
    grasps = [outcome for outcome, carries in zip(outcomes, found.scene.carries, strict=True) if carries]
    if sum(outcome.replay is not None for outcome in grasps) >= len(grasps) / 2:
        return []
    return ["Most recordings do not replay. Check the objects' sizes and masses, and the goal, in the task file."]


def _undetermined(jaw_is_known: bool) -> list[str]:
    return [
        *([] if jaw_is_known else ["The jaw's zero, since no grasp replayed."]),
        "The zero of shoulder_pan. It turns the cameras and the objects alike, so it makes no difference.",
        "Mass and friction, which are randomised widely.",
    ]
