"""Where the gripper is for given joint angles, and which angles put it at a given pose."""

import mujoco
import numpy as np

GRASP_POINT = np.array([0.0135, 0.0, -0.095])  # between the open jaws, in the gripper's frame
ARM = slice(0, 5)  # the joints before the jaw
_TILT_WEIGHT = 0.02  # metres per radian: near its limits the arm leans the gripper rather than miss the point


def gripper_pose(model: mujoco.MjModel, data: mujoco.MjData, angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The grasp point, and the gripper's axes as columns. This leaves `data` at these angles."""
    data.qpos[: len(angles)] = angles
    mujoco.mj_kinematics(model, data)
    gripper = data.body("gripper")
    axes = gripper.xmat.reshape(3, 3).copy()
    return gripper.xpos + axes @ GRASP_POINT, axes


def solve_pose(model: mujoco.MjModel, data: mujoco.MjData, position: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The arm's angles for a grasp point at `position` and the `wanted` axes: damped least squares, from `data`."""
    gripper = model.body("gripper").id
    low, high = model.jnt_range[ARM].T
    linear, angular = np.empty((2, 3, model.nv))
    angles = data.qpos[ARM]
    for _ in range(30):
        point, axes = gripper_pose(model, data, angles)
        mujoco.mj_comPos(model, data)
        mujoco.mj_jac(model, data, linear, angular, point, gripper)
        jacobian = np.vstack([linear, _TILT_WEIGHT * angular])[:, ARM]
        error = np.append(position - point, _TILT_WEIGHT * np.cross(axes.T, wanted.T).sum(0) / 2)
        descent = jacobian.T @ error
        jacobian[:, ((angles >= high) & (descent > 0)) | ((angles <= low) & (descent < 0))] = 0
        change = np.linalg.solve(jacobian.T @ jacobian + 1e-5 * np.eye(5), jacobian.T @ error)
        angles[:] = np.clip(angles + change, low, high)
        if np.abs(change).max() < 1e-4:
            break
    return angles.copy()


def yaw_matrix(yaw: float) -> np.ndarray:
    cos, sin = np.cos(yaw), np.sin(yaw)
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
