"""Where the joints say that the objects were: between the jaws when they stalled, and under them at the release."""

from dataclasses import dataclass

import mujoco
import numpy as np

from flowrl.envs.so101.env import SO101Env
from flowrl.envs.so101.kinematics import GRASP_POINT, gripper_pose
from flowrl.envs.so101.tasks.task_file import TaskFile, Thing
from flowrl.envs.so101.twin.motion import Motion

_FIXED_JAW = -0.0079  # its face, along the gripper's x axis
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


def guess_places(arm: SO101Env, angles: np.ndarray, carries: list[Carry]) -> dict[str, np.ndarray]:
    """Each object's first (x, y, yaw), from an episode's true `angles`."""
    data = mujoco.MjData(arm.model)
    places = dict[str, np.ndarray]()
    for carry in carries:
        half = arm.extents[carry.name].half
        in_hand = np.array([_FIXED_JAW + half[:2].min() - GRASP_POINT[0], 0, 0])
        point, axes = gripper_pose(arm.model, data, angles[carry.steps.start])
        yaw = np.arctan2(axes[1, 0], axes[0, 0]) + np.pi / 2 * (half[1] < half[0])  # people grasp the narrow side
        places.setdefault(carry.name, np.append((point + axes @ in_hand)[:2], yaw))
        if carry.place:
            point, axes = gripper_pose(arm.model, data, angles[carry.steps[-1]])
            places.setdefault(carry.place, np.append((point + axes @ in_hand)[:2], 0))
    return places


def first_contact(arm: SO101Env, motion: Motion, carry: Carry, place: np.ndarray) -> int:
    """The step from which the object may no longer be at its first `place`."""
    data = mujoco.MjData(arm.model)
    half = arm.extents[carry.name].half
    steps = range(motion.sets_off, carry.steps.start)
    grasp_height = gripper_pose(arm.model, data, motion.angles[carry.steps.start])[0][2]
    for step in steps:
        point, _ = gripper_pose(arm.model, data, motion.angles[step])
        if np.hypot(*point[:2] - place[:2]) < half[:2].max() + _CLOSE and point[2] < grasp_height + half[2] + 0.01:
            return step
    return carry.steps.start


def symmetry(thing: Thing, half: np.ndarray) -> float:
    """The smallest turn after which an object looks the same. It is 0 for a round one."""
    if thing.shape in ("sphere", "mark") or (len(thing.size) == 2 and not thing.lying):
        return 0.0
    if thing.shape is None:
        return 2 * np.pi
    return np.pi / 2 if np.isclose(half[0], half[1], rtol=0.03) and thing.shape != "cylinder" else np.pi
