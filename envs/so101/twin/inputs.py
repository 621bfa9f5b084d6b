"""Reads the recordings for a twin, and refuses those that cannot give one, before any time is spent."""

from dataclasses import asdict

from lerobot.utils.constants import ACTION, OBS_IMAGE, OBS_STATE

from flowrl.base.errors import require
from flowrl.data.agreement import check_calibration, possible_units
from flowrl.data.dataset import Dataset
from flowrl.data.episodes import check_episodes, check_positions
from flowrl.data.recordings import camera_name, no_success, read_trajectories
from flowrl.envs.so101.cameras import CAMERAS, resolve_poses
from flowrl.envs.so101.settings import FPS_RANGE, SO101Config
from flowrl.envs.so101.tasks.task_file import TaskFile
from flowrl.envs.so101.twin.grasps import find_carries
from flowrl.envs.so101.twin.motion import Motion
from flowrl.envs.so101.twin.survey import SIDE
from flowrl.envs.so101.units import JOINTS, arm_units

_HINTS = ("units", "meshes", "camera_poses")


def read_motions(dataset: Dataset, task: TaskFile, hints: SO101Config, most: int) -> tuple[list[Motion], str]:
    """The first successful episodes in which the arm moves, and their units."""
    _check_the_columns(dataset, hints)
    sound = read_trajectories(dataset, list(dataset.cameras), JOINTS, SIDE)
    require(any(log.success for log in sound), no_success(dataset.title, sound))
    logs = [log for log in sound if log.success and len(log) >= dataset.fps][:most]
    require(logs, f"No episode that succeeds lasts a second. Record some in {dataset.root}.")
    check_episodes(dataset.title, logs)
    units = possible_units(logs)[0] if hints.units == SO101Config.units else hints.units
    check_calibration(dataset, logs, arm_units(units))
    check_positions(dataset.title, logs, arm_units(units))
    require(
        task.instruction or all(log.instructions[0] for log in logs),
        f"{dataset.title} has lost its instructions. Give the task file an `instruction`.",
    )
    motions = [motion for log in logs if (motion := Motion.of(log, arm_units(units), round(dataset.fps))).sets_off]
    require(motions, "The arm moves in none of the episodes. Check the dataset, and env.units.")
    require(len(motions) > 1, "A twin needs two recordings at least, since one only judges it. Thirty do better.")

    carries = [carry for motion in motions for carry in find_carries(motion, task)]
    located = {name for carry in carries for name in (carry.name, carry.place)}
    lost = [name for name, thing in task.objects.items() if not thing.start and name not in located]
    require(
        not lost,
        f"The recordings do not show where these objects start: {', '.join(lost)}. An object is found where the jaws "
        "stall on it, or let go over it. Give each of the others a `start` in the task file.",
    )
    return motions, units


def _check_the_columns(dataset: Dataset, hints: SO101Config) -> None:
    for name, default in vars(SO101Config()).items():
        is_read = name in _HINTS or getattr(hints, name) == default
        require(is_read, f"env.{name} is fitted, or not read. Remove it, and edit the twin afterwards.")
    require(
        FPS_RANGE[0] <= dataset.fps <= FPS_RANGE[1],
        f"The dataset has {dataset.fps:g} fps. Record at {FPS_RANGE[0]} to {FPS_RANGE[1]}.",
    )
    for key in (OBS_STATE, ACTION):
        column = dataset.features[key]
        require(
            tuple(column["shape"]) == (len(JOINTS),),
            f"The dataset's {key} has the shape {list(column['shape'])}. Name a dataset of one SO-101.",
        )
    cameras = [camera_name(key) for key in dataset.cameras]
    require(
        OBS_IMAGE not in cameras, f"The dataset's camera {OBS_IMAGE} has no name. Rename it to observation.images.NAME."
    )
    unknown = sorted(set(hints.camera_poses) - set(cameras))
    require(not unknown, f"env.camera_poses names {unknown}, but the dataset's cameras are {cameras}.")
    for name, hint in hints.camera_poses.items():
        fits = isinstance(hint, dict) and ("position" in hint or "target" not in hint)
        require(
            fits and hint.keys() <= {"position", "target", "up", "fovy", "mount"},
            f"env.camera_poses.{name}={hint} is no hint. Give a mount, or a rough position.",
        )
        resolve_poses({name: asdict(CAMERAS["front"]) | hint})
