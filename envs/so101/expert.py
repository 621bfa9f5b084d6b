"""Scripted experts: waypoints from the simulator's state, joined by smooth joint motion."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import mujoco
import numpy as np

from flowrl.envs.so101.kinematics import solve_pose, yaw_matrix
from flowrl.envs.so101.scene import CUBE_HALF

if TYPE_CHECKING:
    from flowrl.envs.so101.env import SO101Env

OPEN, CLOSED = 0.55, 0.0  # rad
GRASP_HEIGHT = 0.014
HOVER_HEIGHT = 0.055
CARRY_HEIGHT = 0.09
# Like a person, the expert comes in roughly and corrects on the way down. A policy cloned from it has to look.
APPROACH_SPREAD = 0.008
_RADIANS_PER_METRE = 14
_STEPS_PER_METRE = 1000  # more for closing on what is narrower than the cube
_WIDEST_HALF = 0.025
_PAD_HALF = 0.0065
_PUSH_JAW = 0.35
_LOWEST_GRASP = 0.0105  # the fingertips then just clear the table
_LOWEST_SIDEWAYS = 0.012  # with the wrist rolled, the moving one dips lower


@dataclass(frozen=True)
class Waypoint:
    position: np.ndarray  # of the point between the jaws
    yaw: float
    jaw: float
    steps: int


def pick(env: "SO101Env", name: str, carry: float, rng: np.random.Generator, aim_error: float) -> list[Waypoint]:
    """Grasp an object from above, across its own x axis unless that is long, and lift it to the height `carry`."""
    middle = env.middle(name)
    half = env.extents[name].half
    axes = env.data.body(name).xmat
    yaw = float(np.arctan2(axes[3], axes[0]))
    yaw -= np.pi * round(yaw / np.pi)
    lowest = _LOWEST_GRASP
    if half[0] > _WIDEST_HALF and half[1] < half[0]:
        lowest = _LOWEST_SIDEWAYS
        yaw -= np.pi / 2
        half = half[[1, 0, 2]]
    wider, taller = np.maximum(half[[0, 2]] - CUBE_HALF, 0)
    narrower, flatter = np.maximum(CUBE_HALF - half[[0, 2]], 0)
    jaw = OPEN + _RADIANS_PER_METRE * 2 * wider
    closed = CLOSED - _RADIANS_PER_METRE * narrower
    grasp = max(GRASP_HEIGHT + taller - flatter, lowest)
    aside = narrower - wider  # only one jaw moves
    aim = middle[:2] + rng.normal(0, aim_error, 2) + aside * np.array([np.cos(yaw), np.sin(yaw)])
    approach = aim + rng.normal(0, APPROACH_SPREAD, 2)
    support = round(middle[2] - half[2], 3)  # how high it stands, on another object
    return [
        Waypoint(np.append(approach, support + HOVER_HEIGHT + 2 * taller), yaw, jaw, 24),
        Waypoint(np.append(aim, support + 0.04 + 2 * taller), yaw, jaw, 10),
        Waypoint(np.append(aim, support + grasp), yaw, jaw, 10),
        Waypoint(np.append(aim, support + grasp), yaw, closed, 10 + round(_STEPS_PER_METRE * narrower)),
        Waypoint(np.append(aim, carry), yaw, closed, 18),
    ]


def place(
    goal: np.ndarray,
    carry: float,
    drop: float,
    let_go: bool,
    rng: np.random.Generator,
    aim_error: float,
    closed: float = CLOSED,
) -> list[Waypoint]:
    aim = goal[:2] + rng.normal(0, aim_error, 2)
    yaw = float(np.arctan2(aim[1], aim[0]))
    return [
        Waypoint(np.append(aim, carry), yaw, closed, 24),
        Waypoint(np.append(aim, drop), yaw, closed, 12),
        Waypoint(np.append(aim, drop), yaw, OPEN if let_go else closed, 8),
    ]


def push(env: "SO101Env", name: str, goal: np.ndarray, rng: np.random.Generator, aim_error: float) -> list[Waypoint]:
    """Come down behind the object, and push it in a straight line with the two jaws side by side."""
    start = env.middle(name)[:2]
    end = goal[:2] + rng.normal(0, aim_error, 2)
    ahead = (end - start) / np.linalg.norm(end - start)
    half = env.extents[name].half
    yaw = float(np.arctan(-ahead[0] / (ahead[1] or 1e-9)))
    contact = -ahead * (half[:2].max() + _PAD_HALF) + rng.normal(0, aim_error, 2) / 2
    behind = start + contact - 0.02 * ahead
    return [
        Waypoint(np.append(behind + rng.normal(0, APPROACH_SPREAD / 2, 2), 2 * half[2] + 0.03), yaw, _PUSH_JAW, 24),
        Waypoint(np.append(behind, GRASP_HEIGHT), yaw, _PUSH_JAW, 14),
        *(
            Waypoint(np.append(at, GRASP_HEIGHT), yaw, _PUSH_JAW, 16)
            for at in np.linspace(behind, end + contact, 4)[1:]
        ),
    ]


def retreat(last: Waypoint) -> Waypoint:
    """Up, and sideways too: an open gripper's fixed jaw still touches what it held."""
    aside = last.position[:2] - 0.01 * np.array([np.cos(last.yaw), np.sin(last.yaw)])
    return Waypoint(np.append(aside, max(CARRY_HEIGHT, last.position[2] + 0.03)), last.yaw, last.jaw, 12)


def trajectory(env: "SO101Env", waypoints: list[Waypoint]) -> np.ndarray:
    """Joint targets in radians, one row per step, from the arm's present pose through the waypoints."""
    scratch = mujoco.MjData(env.model)
    scratch.qpos[:] = env.data.qpos
    start = env.data.ctrl.copy()
    legs = []
    for waypoint in waypoints:
        end = np.append(solve_pose(env.model, scratch, waypoint.position, yaw_matrix(waypoint.yaw)), waypoint.jaw)
        phase = np.arange(1, waypoint.steps + 1)[:, None] / waypoint.steps
        legs.append(start + (end - start) * (1 - np.cos(np.pi * phase)) / 2)
        start = end
    return np.concatenate(legs)
