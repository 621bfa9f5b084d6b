"""What the joint logs alone show: the units, the first pose, the speed, and when the jaws held something."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from flowrl.data.episodes import steady
from flowrl.data.trajectory import Trajectory
from flowrl.envs.so101.kinematics import ARM
from flowrl.envs.so101.model import FPS
from flowrl.simulation.units import JointUnits

_SQUEEZE = np.radians(2.5)  # by which stalled jaws stay wider than they are told to be
_STALLED = np.radians(0.4)  # the most that they then move in a step
_LONGEST_LAG = 9  # steps
_SHORTEST_HOLD = 9
_JUMP = np.radians(15)  # no servo turns so far in one step
_SMALLEST_CAP = 10  # degrees, for a joint that hardly moved
_SET_OFF = np.radians(3)  # from the first pose


@dataclass(frozen=True)
class Motion:
    """One episode. Angles are radians, as the joints report them."""

    log: Trajectory
    angles: np.ndarray  # (steps, 6)
    commands: np.ndarray

    @classmethod
    def of(cls, log: Trajectory, units: JointUnits) -> "Motion":
        return cls(
            log, _without_glitches(units.to_radians(log.states)), _without_glitches(units.to_radians(log.actions))
        )

    @property
    def sets_off(self) -> int:
        """The first step after the idle time."""
        return int(np.argmax(np.abs(self.angles - self.angles[0]).max(1) > _SET_OFF))

    def until(self, steps: int) -> "Motion":
        return Motion(self.log, self.angles[:steps], self.commands[:steps])

    def holds(self) -> list[range]:
        """The steps in which the jaws stall on something, longest first."""
        jaw = self.angles[:, -1]
        command = self.commands[:, -1]
        widest_lately = ndimage.maximum_filter1d(command, _LONGEST_LAG, origin=_LONGEST_LAG // 2)
        stalled = (jaw - widest_lately > _SQUEEZE) & (np.abs(np.gradient(jaw)) < _STALLED)
        stalled |= ndimage.binary_closing(stalled, np.ones(_SHORTEST_HOLD))
        spans = [range(span.start, span.stop) for (span,) in ndimage.find_objects(ndimage.label(stalled)[0])]
        return sorted((span for span in spans if len(span) >= _SHORTEST_HOLD), key=len, reverse=True)


def _without_glitches(angles: np.ndarray) -> np.ndarray:
    return np.where(np.abs(angles - steady(angles)) > _JUMP, steady(angles), angles)


def top_speed(angles: np.ndarray, window: int = 3) -> float:
    """Of the fastest arm joint, in degrees a second, over a tenth of a second. A jump is lost frames, not speed."""
    steps = np.diff(steady(angles)[:, ARM], axis=0)
    travel = ndimage.uniform_filter1d(np.where(np.abs(steps) < _JUMP, steps, 0), window, axis=0)
    return float(np.degrees(np.abs(travel).max(initial=0))) * FPS


def cap_needed(motions: Sequence[Motion]) -> np.ndarray:
    """For each joint, in degrees: a `max_relative_target` that would have changed none of their commands.

    The first steps do not count, since a follower may have to jump to where its leader is.
    """
    gaps = [np.abs(steady(each.commands - each.angles))[_LONGEST_LAG:].max(0) for each in motions]
    return np.degrees(np.max(gaps, axis=0)).clip(_SMALLEST_CAP)


def first_pose(motions: Sequence[Motion]) -> tuple[np.ndarray, np.ndarray]:
    """The middle of the first poses, and how far they spread either way, in degrees."""
    low, high = np.degrees(np.percentile([motion.angles[0] for motion in motions], [3, 97], axis=0))
    return (low + high) / 2, (high - low) / 2
