"""Reads the recordings for a twin, and refuses those that cannot give one, before any time is spent."""

import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.utils.constants import ACTION, OBS_IMAGE, OBS_STATE

from flowrl.base.errors import require, require_choice
from flowrl.data.recordings import camera_keys, camera_name, read_logs
from flowrl.envs.so101.env import FPS
from flowrl.envs.so101.scene import arm_spec
from flowrl.envs.so101.task_file import TaskFile
from flowrl.envs.so101.units import JOINTS, UNITS, JointUnits
from flowrl.simulation.settings import SO101Config
from flowrl.twin.grasps import find_carries
from flowrl.twin.motion import Motion, possible_units

_SHORTEST = FPS  # steps


def read_motions(dataset: LeRobotDataset, task: TaskFile, hints: SO101Config, most: int) -> tuple[list[Motion], str]:
    """The first successful episodes in which the arm moves, and their units."""
    _check_the_columns(dataset, hints)
    logs = [log for log in read_logs(dataset) if log.success and len(log.rows) >= _SHORTEST][:most]
    require(logs, f"No episode both lasts a second and succeeds, by next.success. Record some in {dataset.root}.")
    for log in logs:
        is_finite = np.isfinite(log.states).all() and np.isfinite(log.actions).all()
        require(is_finite, f"Episode {log.episode} has a NaN among its joints. Delete it with lerobot-edit-dataset.")
    require_choice("env.units", hints.units, UNITS)
    units = possible_units(logs)[0] if hints.units == SO101Config.units else hints.units
    spec = arm_spec()
    conversion = JointUnits(units, np.array([spec.joint(name).range for name in JOINTS]))
    motions = [motion for log in logs if (motion := Motion.of(log, conversion)).sets_off]
    require(motions, "The arm moves in none of the episodes. Check the dataset, and env.units.")

    carries = [carry for motion in motions for carry in find_carries(motion, task)]
    located = {name for carry in carries for name in (carry.name, carry.place)}
    lost = [name for name, thing in task.objects.items() if not thing.start and name not in located]
    require(
        not lost,
        f"The recordings do not show where these objects start: {', '.join(lost)}. An object is found where the jaws "
        "stall on it, or let go over it. Give each of the others a `start` in the task file.",
    )
    return motions, units


def _check_the_columns(dataset: LeRobotDataset, hints: SO101Config) -> None:
    require(
        dataset.fps == FPS,
        f"The dataset has {dataset.fps} fps, and a twin runs at {FPS}, so a policy would move at another speed in it. "
        f"Record at {FPS} fps.",
    )
    for key in (OBS_STATE, ACTION):
        column = dataset.features[key]
        require(
            tuple(column["shape"]) == (len(JOINTS),),
            f"The dataset's {key} has the shape {list(column['shape'])}. Name a dataset of one SO-101.",
        )
        names = [str(name).removeprefix("main_").removesuffix(".pos") for name in column.get("names") or ()]
        require(
            names == list(JOINTS) or set(names) != set(JOINTS),
            f"The dataset's {key} has its joints in the order {names}. Put them in lerobot's: {list(JOINTS)}.",
        )
    cameras = [camera_name(key) for key in camera_keys(dataset)]
    require(
        OBS_IMAGE not in cameras, f"The dataset's camera {OBS_IMAGE} has no name. Rename it to observation.images.NAME."
    )
    unknown = sorted(set(hints.camera_poses) - set(cameras))
    require(not unknown, f"env.camera_poses names {unknown}, but the dataset's cameras are {cameras}.")
    for name, hint in hints.camera_poses.items():
        fits = isinstance(hint, dict) and ("position" in hint) == ("target" in hint)
        require(
            fits and hint.keys() <= {"position", "target", "up", "fovy", "mount"},
            f"env.camera_poses.{name}={hint} is no hint. Give a mount, or a position and a target.",
        )
