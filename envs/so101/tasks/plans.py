"""The scripted expert's plan for a task file: a few waypoints for each condition in turn."""

from typing import TYPE_CHECKING

import mujoco
import numpy as np

from flowrl.envs.so101 import expert
from flowrl.envs.so101.expert import Waypoint
from flowrl.envs.so101.tasks.goals import HOLD_STEPS, place_for
from flowrl.envs.so101.tasks.mechanisms import HANDLE, JOINT, part
from flowrl.envs.so101.tasks.task_file import Condition, TaskFile

if TYPE_CHECKING:
    from flowrl.envs.so101.env import SO101Env

_CLEARANCE = 0.035  # of a carried object
_LEGS = 3  # of a joint's motion, since a hinge's is an arc
_FINGERTIPS = 0.01  # under the grasp point
_LEAST_YAW = -0.75 * np.pi  # so that the wrist turns the same way for every drawer that faces the arm
_ABOVE = 0.04  # a handle, on the way to it


def plan_task(
    env: "SO101Env", file: TaskFile, conditions: list[tuple[str, Condition]], rng: np.random.Generator, aim_error: float
) -> list[Waypoint]:
    """A joint is moved in the env while the later conditions are planned, and is put back at the end."""
    positions = env.data.qpos.copy()
    plan: list[Waypoint] = []
    goes_on = len(conditions) > 1
    for name, condition in conditions:
        if condition.is_on_a_joint:
            plan += _move_the_joint(env, name, condition, goes_on, rng, aim_error)
            continue
        goal = place_for(env.layout(), name, condition)
        sharing = [other for _, other in conditions if condition.inside and other.inside == condition.inside]
        if len(sharing) > 1:  # side by side, not on a heap
            angle = 2 * np.pi * sharing.index(condition) / len(sharing)
            goal[:2] += 0.35 * env.extents[str(condition.inside)].half[:2] * (np.sin(angle), np.cos(angle))
        if file.expert == "push":
            plan += expert.push(env, name, goal, rng, aim_error)
            plan += [expert.retreat(plan[-1])] * (goes_on or condition.released)
        else:
            plan += _carry(env, name, condition, goal, goes_on, rng, aim_error)
    if file.jointed:
        env.data.qpos[:] = positions
        mujoco.mj_forward(env.model, env.data)
    return plan


def _carry(
    env: "SO101Env",
    name: str,
    condition: Condition,
    goal: np.ndarray,
    goes_on: bool,
    rng: np.random.Generator,
    aim_error: float,
) -> list[Waypoint]:
    obstacle = float(env.layout()[condition.place].top) if condition.place else 0
    carry = max(expert.CARRY_HEIGHT, goal[2] + 0.015, obstacle + env.extents[name].half[2] + _CLEARANCE)
    plan = expert.pick(env, name, carry, rng, aim_error)
    if condition.place:
        rim = obstacle + 0.02 if condition.inside else 0
        drop = max(rim, goal[2] + 0.006)
        plan += expert.place(goal, carry, drop, not condition.held, rng, aim_error, closed=plan[-1].jaw)
        if not condition.held and (goes_on or not condition.inside):
            plan.append(expert.retreat(plan[-1]))
    return plan


def _move_the_joint(
    env: "SO101Env", name: str, condition: Condition, goes_on: bool, rng: np.random.Generator, aim_error: float
) -> list[Waypoint]:
    """A handle that goes down is pressed with closed jaws. Any other is grasped from above, across its way."""
    handle = part(name, HANDLE)
    joint = env.data.joint(part(name, JOINT))
    points = []
    headings = []
    for position in np.linspace(joint.qpos[0], _aim_of(env, name, condition), _LEGS + 1):
        joint.qpos = position
        mujoco.mj_forward(env.model, env.data)
        points.append(env.middle(handle))
        axes = env.data.body(handle).xmat
        headings.append(np.arctan2(axes[3], axes[0]))
    way = points + np.append(rng.normal(0, aim_error, 2), 0)
    x, y, z = way[1] - way[0]
    is_pressed = -z > np.hypot(x, y)
    across = (np.arctan2(y, x) + np.pi / 2 - _LEAST_YAW) % np.pi + _LEAST_YAW
    yaw = np.arctan2(way[0][1], way[0][0]) if is_pressed else across
    yaws = yaw + np.unwrap(headings) - headings[0]
    jaw = expert.CLOSED if is_pressed else expert.OPEN
    if is_pressed:
        way += np.array([0, 0, env.extents[handle].half[2] + _FINGERTIPS - 0.004])
    above = way[0] + np.append(rng.normal(0, expert.APPROACH_SPREAD / 2, 2), _ABOVE)
    plan = [Waypoint(above, yaw, jaw, 24), Waypoint(way[0], yaw, jaw, 16)]
    plan += [Waypoint(point, turned, expert.CLOSED, 10) for point, turned in zip(way, yaws, strict=True)]
    if goes_on or condition.released:
        plan.append(Waypoint(way[-1], yaws[-1], jaw, HOLD_STEPS))
        plan.append(expert.retreat(plan[-1]))
    return plan


def _aim_of(env: "SO101Env", name: str, condition: Condition) -> float:
    """Well within what the condition allows, as far as the joint goes."""
    joint = env.model.joint(part(name, JOINT))
    low, high = joint.range if joint.limited[0] else (-np.inf, np.inf)
    above, below = condition.joint_above, condition.joint_below
    if above is not None and below is not None:
        return (above + below) / 2
    margin = min(high - low, 1) / 4
    return min(high, above + margin) if above is not None else max(low, (below or 0) - margin)
