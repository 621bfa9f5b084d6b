"""What each frame of a recording is worth, and how far its label reaches.

The weights of attempts follow IliaLarchenko/lehome_solution, which was tuned on real SO-101s. They need no critic.
"""

import itertools

import numpy as np

from flowrl.data.episodes import steady
from flowrl.data.trajectory import Trajectory

_CORRECTION = 2.0
_OWN_SUCCESS = 0.3
_BLAMED_SECONDS = 5  # before a takeover, in which the policy's weight falls to 0
_STILL = 0.02  # of a state's or an action's spread, in the time below
_STILL_SECONDS = 0.25


def attempt_weights(attempt: Trajectory, fps: float) -> np.ndarray:
    """A policy's frames count only where it went on to succeed. A correction counts unless it ended in the failure."""
    weights = np.zeros(len(attempt))
    for stretch, by_hand in stretches(attempt):
        is_last = stretch.stop == len(attempt)
        if by_hand:
            weights[stretch] = _CORRECTION * (not is_last or attempt.success is not False)
        elif attempt.success and is_last:
            weights[stretch] = _OWN_SUCCESS
        elif attempt.success:
            until_the_takeover = np.arange(len(stretch))[::-1] / fps
            weights[stretch] = _OWN_SUCCESS * (until_the_takeover / _BLAMED_SECONDS).clip(max=1)
    return weights


def is_idle(episode: Trajectory, fps: float, spread: np.ndarray) -> np.ndarray:
    """The frames after which nothing happens for a while, though something does later.

    A policy is not told the time, so it could not tell when such a pause is over. It should learn to stay at the end.
    """
    now = steady(np.hstack([episode.states, episode.actions]))  # an action that is a velocity may be steady on the move
    later = now.take(np.arange(len(now)) + max(1, round(_STILL_SECONDS * fps)), axis=0, mode="clip")
    moves = (np.abs(later - now) > _STILL * spread).any(1)
    return ~moves & (moves[::-1].cumsum()[::-1] > 0)


def steps_left(episode: Trajectory) -> np.ndarray:
    """From each frame to the next handover or the end. A label that crossed one would mix two drivers' plans."""
    return np.concatenate([np.arange(len(stretch), 0, -1) for stretch, _ in stretches(episode)])


def stretches(episode: Trajectory) -> list[tuple[range, bool]]:
    """The steps between handovers, and whether a person drove them."""
    by_hand = np.zeros(len(episode), bool) if episode.taken_over is None else episode.taken_over
    edges = [0, *(np.flatnonzero(np.diff(by_hand)) + 1), len(episode)]
    return [(range(first, stop), bool(by_hand[first])) for first, stop in itertools.pairwise(edges)]
