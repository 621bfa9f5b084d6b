"""Where the joints say that the objects were: between the jaws when they stalled, and under them at the release."""

from dataclasses import dataclass

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from flowrl.envs.so101.env import SO101Env
from flowrl.envs.so101.kinematics import GRASP_POINT, gripper_pose
from flowrl.envs.so101.tasks.task_file import TaskFile, Thing
from flowrl.envs.so101.twin.motion import Motion

_FIXED_JAW = -0.0087  # its face, along the gripper's x axis, as it yields in a grasp
_FLATTEST = 0.5  # the cosine of a lean, beyond which the table says little of how deep a grasp is
_NOTICED_AFTER = 0.4  # seconds
_CLOSE = 0.025  # metres beyond an object's extent, from where the jaws may have moved it


@dataclass(frozen=True)
class Carry:
    """The jaws hold the object `name` during `steps`, and then leave it at `place`, if the goal names one."""

    name: str
    steps: range
    place: str | None


def find_carries(motion: Motion, task: TaskFile) -> list[Carry]:
    """The longest holds, matched in order to the goal's conditions. Empty if there are too few."""
    conditions = {condition.object[0]: condition for condition in task.goal}.values()
    holds = sorted(motion.holds()[: len(conditions)], key=lambda hold: hold.start)
    if len(holds) < len(conditions) or task.expert == "push":
        return []
    words = motion.log.instructions[0].lower()

    def mentions(name: str) -> int:
        return sum(word in words for word in (*name.lower().split("_"), str(task.objects[name].color).lower()))

    return [
        Carry(max(each.object, key=mentions), hold, each.place) for each, hold in zip(conditions, holds, strict=True)
    ]


def in_hand(half: np.ndarray) -> np.ndarray:
    """From the grasp point to the middle of an object of this extent, in the gripper's frame."""
    return np.array([_FIXED_JAW + half[:2].min() - GRASP_POINT[0], 0, 0])


def guess_places(arm: SO101Env, angles: np.ndarray, carries: list[Carry]) -> dict[str, np.ndarray]:
    """Each object's first (x, y, yaw), from an episode's true `angles`."""
    data = mujoco.MjData(arm.model)
    places = dict[str, np.ndarray]()
    for carry in carries:
        half = arm.extents[carry.name].half
        point, axes = gripper_pose(arm.model, data, angles[carry.steps.start])
        yaw = np.arctan2(axes[1, 0], axes[0, 0]) + np.pi / 2 * (half[1] < half[0])  # people grasp the narrow side
        places.setdefault(carry.name, np.append((point + axes @ in_hand(half))[:2], yaw))
        if carry.place:
            point, axes = gripper_pose(arm.model, data, angles[carry.steps[-1]])
            places.setdefault(carry.place, np.append((point + axes @ in_hand(half))[:2], 0))
    return places


def at_the_grasp(arm: SO101Env, motion: Motion, carry: Carry) -> np.ndarray:
    """The reported angles at the lowest point just before a hold, since that is noticed late, often in the lift."""
    lately = motion.angles[max(0, carry.steps.start - round(_NOTICED_AFTER * motion.fps)) : carry.steps.start + 1]
    return min(lately, key=lambda angles: gripper_pose(arm.model, arm.data, angles)[0][2])


def between_the_jaws(
    arm: SO101Env, angles: np.ndarray, name: str, height: float, slip: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """An object's pose in the gripper's frame, after a grasp at these `angles` with its middle at that `height`.

    It lies against the fixed jaw. Its `slip` is along the gripper's y and z, and a tilt towards the other jaw's slope.
    """
    point, axes = gripper_pose(arm.model, arm.data, angles)
    half = arm.extents[name].half
    along_z = (height - point[2]) / max(axes[2, 2], _FLATTEST)
    upright = np.arctan2(-axes[2, 1], axes[2, 2])
    turn = Rotation.from_euler("YXZ", [slip[2], upright, np.pi / 2 * (half[1] < half[0])])
    return GRASP_POINT + in_hand(half) + (0, slip[0], along_z + slip[1]), turn.as_matrix()


def first_contact(arm: SO101Env, motion: Motion, carry: Carry, place: np.ndarray) -> int:
    """The step from which the object may no longer be at its first `place`."""
    data = mujoco.MjData(arm.model)
    half = arm.extents[carry.name].half
    steps = range(motion.sets_off, carry.steps.start)
    grasp_height = gripper_pose(arm.model, data, motion.angles[carry.steps.start])[0][2]
    points = np.array([gripper_pose(arm.model, data, motion.angles[step])[0] for step in steps]).reshape(-1, 3)
    is_near = np.hypot(*(points[:, :2] - place[:2]).T) < half[:2].max() + _CLOSE
    is_near &= points[:, 2] < grasp_height + half[2] + 0.01
    arrivals = np.flatnonzero(is_near[1:] & ~is_near[:-1])  # a folded arm may begin beside it
    return steps[arrivals[0] + 1] if len(arrivals) else carry.steps.start


def symmetry(thing: Thing, half: np.ndarray) -> float:
    """The smallest turn after which an object looks the same. It is 0 for a round one."""
    if thing.shape in ("sphere", "mark") or (len(thing.size) == 2 and not thing.lying):
        return 0.0
    if thing.shape is None:
        return 2 * np.pi
    return np.pi / 2 if np.isclose(half[0], half[1], rtol=0.03) and thing.shape != "cylinder" else np.pi
