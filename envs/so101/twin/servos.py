"""Fits the servos' stiffness, damping, backlash and delay, by replaying the commands on an arm that touches nothing."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import mujoco
import numpy as np
from mujoco import rollout
from scipy.optimize import least_squares

from flowrl.envs.so101.desk import set_servos
from flowrl.envs.so101.scene import arm_spec
from flowrl.envs.so101.servos import Servos
from flowrl.envs.so101.settings import Desk
from flowrl.envs.so101.twin.motion import Motion
from flowrl.envs.so101.units import JOINTS

_FITTED = 3  # episodes
_CHECKED = 3
_LONGEST_DELAY = 15  # steps
_TYPICAL = np.array([15.0] * 6 + [0.7] * 6 + [1.0])  # stiffness, damping, and backlash in degrees
_RANGE = np.log([70] * 6 + [10] * 6 + [8])  # either way
_PRIOR = 0.5  # degrees of error, in one reading, that count as much as a factor of e from the typical value
_AROUND_A_HOLD = 12  # steps


@dataclass(frozen=True)
class ServoFit:
    stiffness: list[float]
    damping: list[float]
    backlash: float
    delay: int
    rms_error: dict[str, float]  # degrees, on other episodes than those fitted, if there are any
    recorded: np.ndarray  # (steps, 6) degrees, of the first of those
    simulated: np.ndarray


class _FreeArm:
    def __init__(self, fps: int) -> None:
        self._substeps = Desk(fps=fps).substeps
        self._model = arm_spec().compile()
        self._model.opt.timestep = 1 / (fps * self._substeps)
        off = mujoco.mjtDisableBit
        self._model.opt.disableflags = off.mjDSBL_CONTACT | off.mjDSBL_LIMIT | off.mjDSBL_CLAMPCTRL
        self._data = mujoco.MjData(self._model)

    def replay(self, motion: Motion, values: np.ndarray, delay: int) -> np.ndarray:
        """The angles before each step, in degrees."""
        model = copy.copy(self._model)
        set_servos(model, values[:6], values[6:12], Desk.torque)
        servos = Servos(delay=delay, backlash=np.radians(values[12]))
        servos.hold(motion.angles[0])
        controls = np.repeat([servos.pass_on(command) for command in motion.commands[:-1]], self._substeps, axis=0)
        state = np.concatenate([[0], motion.angles[0], np.zeros(len(JOINTS))])  # time, positions and velocities
        states, _ = rollout.rollout(model, self._data, state, controls)
        return np.degrees([motion.angles[0], *states[0, self._substeps - 1 :: self._substeps, 1:7]])

    def errors(self, motions: Sequence[Motion], values: np.ndarray, delay: int) -> np.ndarray:
        """Simulated minus recorded. The jaws' error is left out while they hold something."""
        errors = [self.replay(motion, values, delay) - np.degrees(motion.angles) for motion in motions]
        for motion, error in zip(motions, errors, strict=True):
            for hold in motion.holds():
                error[max(0, hold.start - _AROUND_A_HOLD) : hold.stop + _AROUND_A_HOLD, -1] = 0
        return np.concatenate(errors)


def fit_servos(motions: Sequence[Motion]) -> ServoFit:
    arm = _FreeArm(motions[0].fps)
    fitted = motions[:_FITTED]
    checked = motions[_FITTED : _FITTED + _CHECKED] or fitted
    # A joint's stiffness and damping hardly move the others, so all six can be varied in one replay.
    by_joint = np.hstack([np.eye(6), np.eye(6), np.ones((6, 1))])
    sparsity = np.vstack([np.tile(by_joint, (sum(len(motion.angles) for motion in fitted), 1)), np.eye(13)])

    def residuals(logs: np.ndarray, delay: int) -> np.ndarray:
        return np.append(arm.errors(fitted, _TYPICAL * np.exp(logs), delay), _PRIOR * logs)

    def fit(delay: int) -> tuple[float, np.ndarray]:
        options = {"bounds": (-_RANGE, _RANGE), "loss": "soft_l1", "diff_step": 0.01, "ftol": 3e-3, "max_nfev": 12}
        found = least_squares(residuals, np.full(13, 0.1), jac_sparsity=sparsity, args=(delay,), **options)
        return found.cost, _TYPICAL * np.exp(found.x)

    # Delay and damping both make a joint lag. So begin at the delay that suits typical servos, and go downhill.
    delays = range(_LONGEST_DELAY + 1)
    delay = min(delays, key=lambda each: np.abs(arm.errors(fitted[:1], _TYPICAL, each)).mean())
    fits: dict[int, tuple[float, np.ndarray]] = {}
    while untried := [each for each in (delay - 1, delay, delay + 1) if each in delays and each not in fits]:
        fits |= {each: fit(each) for each in untried}
        delay = min(fits, key=lambda each: fits[each][0])

    _, values = fits[delay]
    rms = np.sqrt(np.square(arm.errors(checked, values, delay)).mean(0))
    return ServoFit(
        stiffness=values[:6].tolist(),
        damping=values[6:12].tolist(),
        backlash=float(values[12]),
        delay=delay,
        rms_error=dict(zip(JOINTS, rms.tolist(), strict=True)),
        recorded=np.degrees(checked[0].angles),
        simulated=arm.replay(checked[0], values, delay),
    )
