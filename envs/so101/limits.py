"""What the arm must not do. An episode in which it does so ends as a failure."""

from dataclasses import dataclass

import mujoco
import numpy as np

from flowrl.base.errors import require_within
from flowrl.envs.so101.kinematics import ARM

STEPS_IN_A_ROW = 3  # a tap on the table, or one jolt, is let pass


@dataclass(frozen=True)
class Limits:
    joint_speed: float | None = None  # degrees a second, for each joint but the jaw
    table_force: float | None = None  # newtons

    def __post_init__(self) -> None:
        require_within("env.limits", self, joint_speed=(1, 10_000), table_force=(0, 10_000))


class Watchdog:
    """Measures the arm after each step, and holds it to the `limits`."""

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData, limits: Limits) -> None:
        self._data = data
        self.limits = limits
        self._velocities = data.qvel[ARM]
        self._table = model.geom("table").id
        self._of_the_arm = (model.body_rootid[model.geom_bodyid] == model.body("base").id).tolist()
        self._steps_over = 0

    def reset(self) -> None:
        self._steps_over = 0

    def trips(self) -> bool:
        limits = self.limits
        too_fast = limits.joint_speed is not None and self.joint_speed() > limits.joint_speed
        too_hard = limits.table_force is not None and self.table_force() > limits.table_force
        self._steps_over = self._steps_over + 1 if too_fast or too_hard else 0
        return self._steps_over >= STEPS_IN_A_ROW

    def joint_speed(self) -> float:
        return max(map(abs, self._velocities.tolist())) * 180 / np.pi

    def table_force(self) -> float:
        """With elliptic friction cones, a contact's first constraint row is its normal force."""
        contacts = self._data.contact
        pairs = enumerate(contacts.geom.tolist())
        pressing = [number for number, (one, other) in pairs if one == self._table and self._of_the_arm[other]]
        if not pressing:
            return 0.0
        rows = contacts.efc_address[pressing]
        return float(self._data.efc_force[rows[rows >= 0]].sum())

    def arm_touches(self) -> set[int]:
        """The geoms that the arm is in contact with."""
        pairs = [pair for pair in self._data.contact.geom.tolist() if any(self._of_the_arm[geom] for geom in pair)]
        return {geom for pair in pairs for geom in pair if not self._of_the_arm[geom]}
