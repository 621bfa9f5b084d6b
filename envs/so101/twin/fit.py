"""From an owner's recordings to a twin of their desk: an env file, a task file, photographs and replays."""

import logging
import time
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tqdm import tqdm

from flowrl.base.errors import require
from flowrl.base.files import write_atomically
from flowrl.data.agreement import possible_units
from flowrl.data.dataset import Dataset
from flowrl.envs.so101.env import SO101Env
from flowrl.envs.so101.replays import Replays
from flowrl.envs.so101.settings import SO101Config
from flowrl.envs.so101.tasks.task_file import read_partial_task
from flowrl.envs.so101.twin import appearance, files, pictures
from flowrl.envs.so101.twin.inputs import read_motions
from flowrl.envs.so101.twin.motion import Motion, first_pose
from flowrl.envs.so101.twin.replay import Outcome, replay_recording
from flowrl.envs.so101.twin.report import TwinReport
from flowrl.envs.so101.twin.servos import ServoFit, fit_servos
from flowrl.envs.so101.twin.starts import complete_task, first_places, workspace
from flowrl.envs.so101.twin.survey import Survey, survey

log = logging.getLogger(__name__)
_TABLE_FORCE = 3.0  # newtons
_FOR_THE_JAW = 6  # recordings
# What a fit leaves uncertain, as `Randomization` has it. Recordings do not show mass or friction.
_UNCERTAIN = {"lighting": 0.25, "colors": 0.12, "image_color": 0.12, "textures": 0.15, "distractors": 4}
_UNCERTAIN |= {"mass": 0.5, "friction": 0.3, "object_size": 0.04, "servo_gains": 0.15}
_IF_FITTED = {"camera_position": 0.008, "wrist_camera_position": 0.003, "camera_angle": 1.0, "camera_fovy": 1.0}
_IF_FITTED |= {"joint_offsets": 0.75}
_IF_IN_DOUBT = {"camera_position": 0.025, "wrist_camera_position": 0.01, "camera_angle": 3.0, "camera_fovy": 3.0}
_IF_IN_DOUBT |= {"joint_offsets": 2.0}


def fit_twin(dataset: Dataset, task_file: str, hints: SO101Config, episodes: int, folder: Path) -> TwinReport:
    """`hints` may give the units, the meshes, and the cameras' mounts and rough poses."""
    began = time.perf_counter()
    task = read_partial_task(task_file)
    require(
        not (task.jointed or task.then or any(thing.start and thing.start.support for thing in task.objects.values())),
        f"flowrl.match cannot yet fit a task with a joint, with `then`, or whose objects start in or on others. "
        f"Remove those from {task_file}, or describe the desk in an env file of your own.",
    )
    motions, units = read_motions(dataset, task, hints, episodes)
    log.info("Fitting the servos.")
    servos = fit_servos(motions)
    found = survey(motions, task, hints.camera_poses, hints.meshes)

    places = first_places(found)
    task = complete_task(task, motions, places, found.colors)
    files.write_yaml(folder / "task.yaml", task.model_dump(mode="json", exclude_unset=True), files.TASK_HEADER)
    env: dict[str, Any] = {
        "task": str(folder / "task.yaml"),
        "units": units,
        "meshes": hints.meshes,
        "cameras": list(found.frames),
    }
    env["camera_poses"] = {
        name: asdict(each.pose(found.scene.table_height)) for name, each in found.scene.cameras.items()
    }
    env["desk"] = _arm(found, servos, motions) | _surroundings(found, folder) | {"workspace": workspace(task)}

    jaw_errors = [each.jaw_error for each in _replay(env, found, places, _FOR_THE_JAW) if each.jaw_error is not None]
    env["desk"]["joint_offsets"][-1] = float(np.degrees(np.median(jaw_errors or [0])))
    outcomes = _replay(env, found, places, len(motions))
    replays = [outcome.replay for outcome in outcomes if outcome.replay]
    if replays:
        env["replays"] = str(folder / "replays.json")
        content = Replays(dataset=str(dataset.root.resolve()), episodes=replays).model_dump_json()
        write_atomically(folder / "replays.json", content)

    cameras_fit = all(name in found.fits and found.fits[name].is_good for name in found.frames)
    env["image_size"] = list(max(dataset.cameras.values()))
    env["limits"] = {"joint_speed": max(motion.top_speed() for motion in motions), "table_force": _TABLE_FORCE}
    env["randomize"] = _UNCERTAIN | (_IF_FITTED if cameras_fit else _IF_IN_DOUBT)
    files.write_env(folder, env)
    pictures.cameras(found, SO101Env(**files.without_variation(env))).save(folder / "cameras.png")
    pictures.servos(servos, folder / "servos.png")

    failures = defaultdict(list)
    for motion, outcome in zip(motions, outcomes, strict=True):
        if outcome.failure:
            failures[outcome.failure].append(motion.log.episode)
    return TwinReport(
        folder=str(folder),
        recordings=len(motions),
        replayed=len(replays),
        not_replayed=dict(failures),
        replay_episodes=sum(outcome.tries for outcome in outcomes),
        cameras={name: found.fits.get(name) for name in found.frames},
        servo_error=servos.rms_error,
        desk=env["desk"],
        undetermined=_undetermined(found, units, bool(jaw_errors)),
        seconds=time.perf_counter() - began,
    )


def _arm(found: Survey, servos: ServoFit, motions: list[Motion]) -> dict[str, Any]:
    pose, spread = first_pose(motions)
    return {
        "first_pose": pose.tolist(),
        "first_pose_spread": spread.tolist(),
        "joint_offsets": np.degrees(found.scene.offsets).tolist(),
        "table_height": float(found.scene.table_height),
        "stiffness": servos.stiffness,
        "damping": servos.damping,
        "backlash": servos.backlash,
        "delay": servos.delay,
    }


def _surroundings(found: Survey, folder: Path) -> dict[str, Any]:
    """Saves the photographs, and returns the settings that name them."""
    scene = found.scene
    fitted = {name: found.frames[name] for name in found.fits}
    settings: dict[str, Any] = {"backgrounds": {}}
    for number, name in enumerate(name for name in fitted if not scene.cameras[name].on_gripper):
        settings["backgrounds"][name] = str(folder / f"background_{number}.png")
        Image.fromarray(appearance.background(scene, name, fitted[name])).save(settings["backgrounds"][name])
    if fitted:
        settings["table"] = str(folder / "table.png")
        Image.fromarray(appearance.table_photo(scene, fitted)).save(settings["table"])
    if None in found.colors:
        settings["arm_color"] = found.colors[None].tolist()
    return settings


def _replay(env: dict[str, Any], found: Survey, places: list[dict[str, np.ndarray]], count: int) -> list[Outcome]:
    scene = found.scene
    unrendered: dict[str, Any] = files.without_variation(env) | {"image_size": 8}
    arm = SO101Env(**unrendered)
    arm.render_on_step = arm.render_on_reset = False
    turns = {name: bool(symmetry) for name, symmetry in zip(scene.names, found.symmetries, strict=True)}
    recordings = list(zip(scene.motions, scene.carries, places, strict=True))[:count]
    return [replay_recording(arm, *recording, turns) for recording in tqdm(recordings, "Replaying", leave=False)]


def _undetermined(found: Survey, units: str, jaw_is_known: bool) -> list[str]:
    notes = []
    for name, camera in found.scene.cameras.items():
        hint = f"Give a rough pose as 'env.camera_poses.{name}={{position:[X,Y,Z],target:[X,Y,Z]}}', and match again."
        if name not in found.fits:
            notes.append(
                f"The camera {name}: the object was not seen in it. Name its `color` in the task file. Or: {hint}"
            )
        elif not found.fits[name].is_good:
            mount = "table" if camera.on_gripper else "gripper"
            notes.append(
                f"The camera {name} fits badly. If it is on the {mount}, set env.camera_poses.{name}.mount={mount}. "
                f"Or: {hint}"
            )
    if not found.fits:
        notes.append("The joints' zeros and the table's height, since no camera was fitted.")
    if not jaw_is_known:
        notes.append("The jaw's zero, since no grasp replayed.")
    if units == "degrees" and "range" in possible_units([motion.log for motion in found.scene.motions]):
        notes.append("The units. Degrees are assumed; for a dataset from before lerobot 0.4.4, set env.units=range.")
    return [
        *notes,
        "The zero of shoulder_pan. It turns the cameras and the objects alike, so it makes no difference.",
        "Mass and friction, which are randomised widely, and lens distortion, which the twin does not have.",
    ]
