"""The Panda's control in LIBERO: operational-space control of the hand, and a gripper that moves at one speed.

It gives the torques of robosuite's OSC_POSE controller, from one pass through MuJoCo's pipeline in place of three.
"""

from typing import Any

import mujoco
import numba
import numpy as np
from scipy.spatial.transform import Rotation

_POSTURE_STIFFNESS = 10  # of the pull to the first pose, which does not move the hand
_POSTURE_DAMPING = 2 * np.sqrt(_POSTURE_STIFFNESS)
_UNCOUPLED = np.kron(np.eye(2), np.ones((3, 3)))  # position and orientation each have an inertia of their own
_FINGER_SIGNS = np.array([-1.0, 1.0])
# Where the terms of a matrix's antisymmetric part are, flattened.
_PLUS, _MINUS = np.array([7, 2, 3]), np.array([5, 6, 1])


class Controller:
    """`robot` is robosuite's, just after a reset. Its arm has the model's first joints and actuators."""

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData, robot: Any) -> None:
        theirs = robot.controller
        self._model = model
        self._data = data
        self._site = model.site(theirs.eef_name).id
        self._stiffness = theirs.kp
        self._damping = theirs.kd
        self._reach = theirs.output_max  # of an action of 1, in metres and radians
        self._posture = theirs.initial_joint.copy()
        self._finger_speed = robot.gripper.speed
        joints = len(self._posture)
        # Views, which MuJoCo's calls keep fresh.
        self.position = data.site_xpos[self._site]
        self.orientation = data.site_xmat[self._site].reshape(3, 3)
        self._angles = data.qpos[:joints]
        self._velocities = data.qvel[:joints]
        self._gravity = data.qfrc_bias[:joints]
        self._torques = data.ctrl[:joints]  # MuJoCo clamps them
        self._finger_targets = data.ctrl[joints:]
        whole_jacobian = np.zeros((6, model.nv))
        self._jacobian_halves = np.split(whole_jacobian, 2)
        self._whole_mass = np.zeros((model.nv, model.nv))
        self._jacobian = whole_jacobian[:, :joints]
        self._mass = self._whole_mass[:joints, :joints]
        self._finger_ranges = model.actuator_ctrlrange[joints:]

    def play(self, action: np.ndarray, goal_orientation: np.ndarray, fingers: np.ndarray, substeps: int) -> None:
        """One action. `goal_orientation`, and the `fingers`' commands from -1 to 1, are updated in place."""
        travel = np.arange(1, substeps + 1)[:, None] * self._finger_speed * np.sign(action[6]) * _FINGER_SIGNS
        commands = (fingers + travel).clip(-1, 1)
        fingers[:] = commands[-1]
        low, high = self._finger_ranges.T
        move, turn = np.split(action[:6].clip(-1, 1) * self._reach, 2)
        for substep, targets in enumerate(low + (high - low) * (commands + 1) / 2):
            mujoco.mj_step1(self._model, self._data)
            if substep == 0:
                goal_position = self.position + move
                if turn.any():
                    goal_orientation[:] = Rotation.from_rotvec(turn).as_matrix() @ self.orientation
            self._torques[:] = self._torques_towards(goal_position, goal_orientation)
            self._finger_targets[:] = targets
            mujoco.mj_step2(self._model, self._data)

    def _torques_towards(self, position: np.ndarray, orientation: np.ndarray) -> np.ndarray:
        mujoco.mj_jacSite(self._model, self._data, *self._jacobian_halves, self._site)
        mujoco.mj_fullM(self._model, self._whole_mass, self._data.qM)
        error = _pose_error(self.position, self.orientation, position, orientation)
        gains = self._stiffness, self._damping
        arm = self._jacobian, self._mass, self._posture - self._angles, self._velocities
        return _operational_space_torques(error, *gains, *arm) + self._gravity


# These run 500 times for a simulated second. On arrays so small, NumPy's calls would take as long as the physics.
@numba.njit(cache=True)
def _pose_error(
    position: np.ndarray, orientation: np.ndarray, goal_position: np.ndarray, goal_orientation: np.ndarray
) -> np.ndarray:
    turn = (goal_orientation @ orientation.T).ravel()
    return np.concatenate((goal_position - position, (turn[_PLUS] - turn[_MINUS]) / 2))


@numba.njit(cache=True)
def _operational_space_torques(
    error: np.ndarray,
    stiffness: np.ndarray,
    damping: np.ndarray,
    jacobian: np.ndarray,
    mass: np.ndarray,
    posture_error: np.ndarray,
    velocities: np.ndarray,
) -> np.ndarray:
    jacobian = jacobian.copy()  # BLAS needs them contiguous
    mass = mass.copy()
    acceleration = stiffness * error - damping * (jacobian @ velocities)
    to_posture = _POSTURE_STIFFNESS * posture_error - _POSTURE_DAMPING * velocities
    mobility = jacobian @ np.linalg.solve(mass, jacobian.T)  # the inverse of the hand's inertia
    wrench = np.linalg.solve(mobility * _UNCOUPLED, acceleration) - np.linalg.solve(mobility, jacobian @ to_posture)
    return wrench @ jacobian + mass @ to_posture
