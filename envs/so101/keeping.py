"""The command that keeps a goal once it is met. It has a margin, since a policy that only stays put will drift."""

from typing import TYPE_CHECKING

import mujoco
import numpy as np

from flowrl.envs.so101.kinematics import ARM, gripper_pose, solve_pose

if TYPE_CHECKING:
    from flowrl.envs.so101.env import SO101Env

_SQUEEZE = np.radians(6)  # beyond where the jaw stands
_ABOVE_THE_LIFT = 0.03  # metres


def keeping_angles(env: "SO101Env", command: np.ndarray) -> np.ndarray:
    """From the last `command`, in true angles. What has to be held is held firmly, and well above its height."""
    condition = env.definition.file.stages[env.stage][0]
    keeping = command.copy()
    if condition.held:
        keeping[-1] = env.data.qpos[len(command) - 1] - _SQUEEZE
    if condition.lifted:
        scratch = mujoco.MjData(env.model)
        point, axes = gripper_pose(env.model, scratch, command)
        point[2] += max(0, condition.lifted + _ABOVE_THE_LIFT - env.layout()[env.target].underside)
        keeping[ARM] = solve_pose(env.model, scratch, point, axes)
    return keeping
