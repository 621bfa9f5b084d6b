"""What the joint logs alone show: the units, the first pose, the speed, and when the jaws held something."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from flowrl.data.episodes import steady
from flowrl.data.trajectory import Trajectory
from flowrl.envs.so101.kinematics import ARM
from flowrl.simulation.units import JointUnits

_SQUEEZE = np.radians(2.5)  # by which stalled jaws stay wider than they are told to be
_STALLED = np.radians(12)  # the most that they then move in a second
_LONGEST_LAG = 0.3  # seconds
_SHORTEST_HOLD = 0.3
_JUMP = np.radians(450)  # no servo turns so far in a second
_SMALLEST_CAP = 10  # degrees, for a joint that hardly moved
_SET_OFF = np.radians(3)  # from the first pose


@dataclass(frozen=True)
class Motion:
    """One episode. Angles are radians, as the joints report them."""

    log: Trajectory
    angles: np.ndarray  # (steps, 6)
    commands: np.ndarray
    fps: int

    @classmethod
    def of(cls, log: Trajectory, units: JointUnits, fps: int) -> "Motion":
        angles, commands = (_without_glitches(units.to_radians(each), fps) for each in (log.states, log.actions))
        return cls(log, angles, commands, fps)

    @property
    def sets_off(self) -> int:
        """The first step after the idle time."""
        return int(np.argmax(np.abs(self.angles - self.angles[0]).max(1) > _SET_OFF))

    def until(self, steps: int) -> "Motion":
        return replace(self, angles=self.angles[:steps], commands=self.commands[:steps])

    def holds(self) -> list[range]:
        """The steps in which the jaws stall on something, longest first."""
        jaw = self.angles[:, -1]
        command = self.commands[:, -1]
        lag, shortest = round(_LONGEST_LAG * self.fps), round(_SHORTEST_HOLD * self.fps)
        widest_lately = ndimage.maximum_filter1d(command, lag, origin=(lag - 1) // 2)
        stalled = (jaw - widest_lately > _SQUEEZE) & (np.abs(np.gradient(jaw)) < _STALLED / self.fps)
        stalled |= ndimage.binary_closing(stalled, np.ones(shortest))
        spans = [range(span.start, span.stop) for (span,) in ndimage.find_objects(ndimage.label(stalled)[0])]
        return sorted((span for span in spans if len(span) >= shortest), key=len, reverse=True)


def _without_glitches(angles: np.ndarray, fps: int) -> np.ndarray:
    return np.where(np.abs(angles - steady(angles)) > _JUMP / fps, steady(angles), angles)


def top_speed(angles: np.ndarray, fps: int) -> float:
    """Of the fastest arm joint, in degrees a second, over a tenth of a second. A jump is lost frames, not speed."""
    steps = np.diff(steady(angles)[:, ARM], axis=0)
    travel = ndimage.uniform_filter1d(np.where(np.abs(steps) < _JUMP / fps, steps, 0), round(fps / 10), axis=0)
    return float(np.degrees(np.abs(travel).max(initial=0))) * fps


def cap_needed(motions: Sequence[Motion]) -> np.ndarray:
    """For each joint, in degrees: a `max_relative_target` that would have changed none of their commands.

    The first steps do not count, since a follower may have to jump to where its leader is.
    """
    gaps = [np.abs(steady(each.commands - each.angles))[round(_LONGEST_LAG * each.fps) :].max(0) for each in motions]
    return np.degrees(np.max(gaps, axis=0)).clip(_SMALLEST_CAP)


def first_pose(motions: Sequence[Motion]) -> tuple[np.ndarray, np.ndarray]:
    """The middle of the first poses, and how far they spread either way, in degrees."""
    low, high = np.degrees(np.percentile([motion.angles[0] for motion in motions], [3, 97], axis=0))
    return (low + high) / 2, (high - low) / 2
