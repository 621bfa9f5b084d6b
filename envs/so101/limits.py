"""What the arm must not do. An episode in which it does so ends as a failure."""

from collections import deque

import mujoco
import numpy as np

from flowrl.envs.so101.kinematics import ARM
from flowrl.envs.so101.settings import Desk, Limits
from flowrl.envs.so101.units import JOINTS
from flowrl.simulation.contract import Strain

STEPS_IN_A_ROW = 3  # a tap on the table, or one jolt, is let pass
_CAPPED_SPEED = 0.75  # of the limit. A joint overshoots that by up to a fifth.


def joint_speed(velocities: np.ndarray) -> np.ndarray:
    """Of the fastest joint but the jaw, in degrees a second."""
    return np.degrees(np.abs(velocities[..., ARM]).max(-1))


def is_over(limits: Limits, speed: np.ndarray | float, table_force: np.ndarray | float) -> np.ndarray:
    """For one step of one episode, or along any leading axes."""
    too_fast = speed > (limits.joint_speed or np.inf)
    too_hard = table_force > (np.inf if limits.table_force is None else limits.table_force)
    return np.logical_or(too_fast, too_hard)


def cap_for(model: mujoco.MjModel, desk: Desk, limits: Limits) -> np.ndarray | None:
    """`max_relative_target` for each joint, in radians. A joint trails its command by its speed times its lag."""
    if desk.max_relative_target is not None:
        return np.radians(np.broadcast_to(desk.max_relative_target, len(JOINTS)))
    if limits.joint_speed is None:
        return None
    damping = model.dof_damping[: len(JOINTS)] - model.actuator_biasprm[:, 2]
    lag = damping / model.actuator_gainprm[:, 0] + (desk.delay + 1) / desk.fps
    return np.radians(_CAPPED_SPEED * limits.joint_speed * lag + desk.backlash / 2)


class Gauge:
    """Follows one episode's speed and force."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._speeds = deque([0.0], STEPS_IN_A_ROW)
        self._forces = deque([0.0], STEPS_IN_A_ROW)
        self._over_for = 0
        self.strain = Strain()

    def note(self, speed: float, force: float) -> None:
        self._speeds.append(speed)
        self._forces.append(force)
        self._over_for = self._over_for + 1 if is_over(self._limits, speed, force) else 0
        self.strain = Strain(
            table_force=max(self.strain.table_force, min(self._forces)),
            joint_speed=max(self.strain.joint_speed, min(self._speeds)),
            broke_a_limit=self.strain.broke_a_limit or self._over_for >= STEPS_IN_A_ROW,
        )
