"""Changes chunks of actions so that they are gentle: smooth, slower where too fast, and higher where too low."""

import functools

import mujoco
import numpy as np
from scipy.signal import savgol_filter
from scipy.spatial.transform import Rotation

from flowrl.envs.so101.kinematics import ARM
from flowrl.envs.so101.settings import Desk, Limits
from flowrl.envs.so101.units import JOINTS
from flowrl.simulation.units import JointUnits

_SMOOTHED_OVER = 0.3  # seconds. A tremor of a tenth of a degree shakes a cube out of stiff servos' jaws.
_DEGREE = 2  # of the polynomial that is fitted there
_SPEED_SHARE = 0.8  # of the limit, which leaves room for a policy's errors
_CLEARANCE = 0.003  # metres under the jaws, for the same reason
_OF_A_FLAT_OBJECT = 0.25  # of its height, if that is less
_DAMPING = 1e-4  # square metres, for a pose in which the arm cannot rise straight up
_UP = np.array([0.0, 0.0, 1.0])


class ArmGuard:
    """It knows the desk's usual arm, and not an episode's random one. Its kinematics are numpy's, for whole batches."""

    def __init__(
        self, model: mujoco.MjModel, desk: Desk, limits: Limits, units: JointUnits, lowest_object: float
    ) -> None:
        self._clearance = min(_CLEARANCE, _OF_A_FLAT_OBJECT * lowest_object)
        self._limits = limits
        self._fps = desk.fps
        self._units = units
        self._offsets = np.radians(desk.joint_offsets)
        self._stiffness = model.actuator_gainprm[:, 0].copy()
        links = model.jnt_bodyid[: len(JOINTS)]  # each is the next one's parent, and turns about its own z
        self._base = model.body("base").pos.copy()
        self._link_positions = model.body_pos[links]
        self._link_axes = _matrices(model.body_quat[links])
        self._weights = -model.opt.gravity[2] * model.body_mass[links]
        self._centres_of_mass = model.body_ipos[links]
        boxes = np.flatnonzero(np.isin(model.geom_bodyid, links[-2:]) & (model.geom_contype > 0))  # of the jaws
        self._box_links = np.searchsorted(links, model.geom_bodyid[boxes])
        self._box_positions = model.geom_pos[boxes]
        self._box_sides = _matrices(model.geom_quat[boxes]) * model.geom_size[boxes][:, None]

    def __call__(self, chunks: np.ndarray) -> np.ndarray:
        """(B, N, 6), in the env's units."""
        angles = _smoothing(chunks.shape[1], self._fps) @ self._units.to_radians(chunks) + self._offsets
        if self._limits.joint_speed:
            _slow_down(angles[..., ARM], np.radians(_SPEED_SHARE * self._limits.joint_speed / self._fps))
        if self._limits.table_force is not None:
            angles[..., ARM] += self._lift(angles.reshape(-1, len(JOINTS))).reshape(angles[..., ARM].shape)
        return self._units.from_radians(angles - self._offsets)

    def _lift(self, angles: np.ndarray) -> np.ndarray:
        """For each pose, the change that raises the jaws straight out of the table, once the arm has sagged."""
        origins, axes = self._link_poses(angles)
        turns = axes[..., ARM, :, 2]
        of_boxes = axes[:, self._box_links]
        middles = origins[:, self._box_links] + (of_boxes @ self._box_positions[..., None])[..., 0]
        undersides = middles[..., 2] - np.abs(of_boxes[..., 2:, :] @ self._box_sides).sum((2, 3))
        lowest = middles[np.arange(len(angles)), undersides.argmin(1)]
        jacobian = np.cross(turns, lowest[:, None] - origins[:, ARM])  # (poses, joints, 3)

        sag = self._gravity_torques(origins, axes) / self._stiffness[ARM]
        depth = self._clearance - undersides.min(1) + (jacobian[..., 2] * sag).sum(1)
        change = np.zeros_like(sag)
        low = jacobian[depth > 0]
        rising = low @ np.linalg.solve(low.swapaxes(1, 2) @ low + _DAMPING * np.eye(3), _UP)[..., None]
        change[depth > 0] = rising[..., 0] * depth[depth > 0, None]
        return change

    def _link_poses(self, angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Origins (poses, links, 3) and axes (poses, links, 3, 3)."""
        turned = self._link_axes @ Rotation.from_rotvec(angles.reshape(-1, 1) * _UP).as_matrix().reshape(-1, 6, 3, 3)
        origins = np.empty((*angles.shape, 3))
        origin = self._base
        parent = np.eye(3)
        for link in range(len(JOINTS)):
            origins[:, link] = origin = origin + parent @ self._link_positions[link]
            turned[:, link] = parent = parent @ turned[:, link]
        return origins, turned

    def _gravity_torques(self, origins: np.ndarray, axes: np.ndarray) -> np.ndarray:
        """What each joint needs to hold the links beyond it."""
        centres = origins + (axes @ self._centres_of_mass[..., None])[..., 0]
        beyond = np.triu(np.ones((len(JOINTS),) * 2)) * self._weights
        moments = beyond @ centres - beyond.sum(1)[:, None] * origins
        return np.cross(axes[..., 2], moments)[:, ARM, 2]


@functools.cache
def _smoothing(positions: int, fps: int) -> np.ndarray:
    """Savitzky and Golay's filter, as a matrix."""
    window = min(2 * int(_SMOOTHED_OVER * fps / 2) + 1, positions - 1 + positions % 2)
    return savgol_filter(np.eye(positions), window, min(_DEGREE, window - 1), axis=0)


def _slow_down(angles: np.ndarray, largest_step: float) -> None:
    for position in range(1, angles.shape[1]):
        before = angles[:, position - 1]
        angles[:, position] = angles[:, position].clip(before - largest_step, before + largest_step)


def _matrices(quats: np.ndarray) -> np.ndarray:
    return Rotation.from_quat(quats, scalar_first=True).as_matrix()
