"""Tries a user's task before any time is spent on it: can it be reset, is it solved already, and can it be done?"""

import itertools
from typing import TYPE_CHECKING

import mujoco
import numpy as np

from flowrl.base.errors import require
from flowrl.envs.so101.extents import disagreement
from flowrl.envs.so101.kinematics import gripper_pose, solve_pose, yaw_matrix
from flowrl.envs.so101.tasks.goals import place_for
from flowrl.envs.so101.tasks.mechanisms import HANDLE, JOINT, part
from flowrl.envs.so101.tasks.task import SAMPLES, Task
from flowrl.envs.so101.tasks.task_file import TaskFile

if TYPE_CHECKING:
    from flowrl.envs.so101.env import SO101Env

_RESETS = 32
_EXPERT_EPISODES = 4
_REACHED = 0.015  # metres between the grasp point and where it should be
_WIDEST_GRASP = 0.1
_SETTLING_STEPS = 24
_MANY = 0.1  # of the initial states


def try_task(env: "SO101Env", task: Task) -> list[str]:
    """Refuses a task that cannot be done, and returns warnings about one that may not be what was meant."""
    warnings = [disagreement(env.model, name) for name in env.extents if not name.endswith(part("", HANDLE))]
    if not task.file.python.goal_met:
        _check_sizes(env, task.file)
    solved = []
    unreachable = []
    for seed in range(_RESETS):
        env.reset(seed=seed)
        require(
            task.samples_taken < SAMPLES / 4,
            "The task's objects almost always overlap. Widen their `start` ranges, or lower `apart`.",
        )
        require(not task.goal_met(env), "The task's goal holds from the start. Move the `start` ranges apart.")
        solved.append(env.solved_starts > 0)
        unreachable.append(None if task.file.python.goal_met else _out_of_reach(env, task))
    if np.mean(solved) >= _MANY:
        warnings.append(f"About {np.mean(solved):.0%} of the initial states meet the goal. They are sampled again.")
    if causes := [cause for cause in unreachable if cause]:
        advice = (
            f"{causes[0]} is out of the arm's reach in {len(causes) / _RESETS:.0%} of the episodes. Move it to 0.12"
        )
        advice += " to 0.3 m ahead of the arm, with `start` or `lifted`."
        require(len(causes) < _RESETS / 2, advice)
        warnings.append(advice)
    if not env.replays:
        warnings.append(_try_the_expert(env, task.steps))
    return list(filter(None, warnings))


def _check_sizes(env: "SO101Env", task: TaskFile) -> None:
    for name, thing in task.objects.items():
        for position in (thing.start and thing.start.joint) or ():
            _check_in_range(env, name, f"objects.{name}.start.joint", position)
    for condition in itertools.chain(*task.stages):
        for name in condition.object:
            if condition.is_on_a_joint:
                for key in condition.model_fields_set & {"joint_above", "joint_below"}:
                    _check_in_range(env, name, key, getattr(condition, key))
                continue
            sides = np.sort(2 * env.extents[name].half)
            width = 2 * env.extents[name].half[:2].min()
            is_solid = task.objects[name].shape not in (None, "container")  # or the jaws might take it by a part
            is_grasped = condition.held or condition.lifted or condition.inside or condition.on_top_of
            require(
                not (is_solid and is_grasped and width > _WIDEST_GRASP),
                f"objects.{name} is {width:.3g} m wide, and the jaws open to {_WIDEST_GRASP} m. Check its size.",
            )
            if condition.inside:
                opening = 2 * env.extents[condition.inside].half[:2].min()
                require(
                    sides[0] < opening,
                    f"objects.{name} is at least {sides[0]:.3g} m thick, and does not fit into {condition.inside}, "
                    f"which is {opening:.3g} m wide. Check their sizes.",
                )


def _check_in_range(env: "SO101Env", name: str, key: str, position: float | None) -> None:
    joint = env.model.joint(part(name, JOINT))
    low, high = joint.range
    require(
        position is None or not joint.limited[0] or low <= position <= high,
        f"{key} is {position}, but the joint of {name} goes from {low:.3g} to {high:.3g}. Give metres or radians.",
    )


def _out_of_reach(env: "SO101Env", task: Task) -> str | None:
    scratch = mujoco.MjData(env.model)
    for name, condition in task.conditions(env):
        points = {f"objects.{name}": env.middle(name), f"The goal of {name}": place_for(env.layout(), name, condition)}
        if condition.is_on_a_joint:
            points = {f"The handle of {name}": env.middle(part(name, HANDLE))}
        for what, point in points.items():
            scratch.qpos[:6] = (np.arctan2(-point[1], point[0]).clip(-1.9, 1.9), -0.55, 0.35, 1.45, 0, 0.3)
            angles = solve_pose(env.model, scratch, point, yaw_matrix(np.arctan2(point[1], point[0])))
            miss = np.linalg.norm(gripper_pose(env.model, scratch, angles)[0] - point)
            if miss > _REACHED + env.extents[name].half.max():
                return what
    return None


def _try_the_expert(env: "SO101Env", limit: int) -> str | None:
    lengths = []
    for seed in range(_EXPERT_EPISODES):
        env.reset(seed=seed)
        actions = env.expert_actions(np.random.default_rng(seed))
        try:
            for step, (_, success, ended) in enumerate(env.play([*actions, *[actions[-1]] * _SETTLING_STEPS]), 1):
                if ended:
                    lengths += [step] if success else []
                    break
        except FloatingPointError:
            return "The simulation diverges in this task. Check the objects' masses and sizes."
    if not lengths:
        return f"The scripted expert fails this task {_EXPERT_EPISODES} times of {_EXPERT_EPISODES}. Can it be done?"
    if min(lengths) > limit:
        return f"The scripted expert needs {min(lengths)} steps, and the task allows {limit}. Raise `steps`."
    return None
