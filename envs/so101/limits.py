"""What the arm must not do. An episode in which it does so ends as a failure."""

import numpy as np

from flowrl.envs.so101.kinematics import ARM
from flowrl.envs.so101.settings import Limits

STEPS_IN_A_ROW = 3  # a tap on the table, or one jolt, is let pass


def joint_speed(velocities: np.ndarray) -> np.ndarray:
    """Of the fastest joint but the jaw, in degrees a second."""
    return np.degrees(np.abs(velocities[..., ARM]).max(-1))


def is_over(limits: Limits, velocities: np.ndarray, table_force: np.ndarray) -> np.ndarray:
    """For one step of one episode, or along any leading axes."""
    too_fast = joint_speed(velocities) > (limits.joint_speed or np.inf)
    too_hard = table_force > (np.inf if limits.table_force is None else limits.table_force)
    return too_fast | too_hard
