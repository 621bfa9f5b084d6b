"""Holds each episode of a dataset against the others, and its actions against its states.

Datasets get merged from recordings with other units, calibrations and kinds of action, which no mean over all shows.
"""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from flowrl.base.errors import first_few, require
from flowrl.data.trajectory import Trajectory
from flowrl.simulation.units import JointUnits

_GLITCH_WINDOW = 5  # readings, of which two may be wrong
_OTHER_MAGNITUDE = 10  # times
_FAR = 6  # standard deviations of the policy's data
_LARGEST_LAG = np.radians(20)  # of a joint behind its target, for most of an episode
_MOVES = np.radians(10)
_FOLLOWS_WITHIN = 0.5  # of a joint's spread, for most of the time
_REMEDY = "Delete or convert those with lerobot-edit-dataset."


def steady(values: np.ndarray) -> np.ndarray:
    """(steps, size), without the single readings that a servo's bus gets wrong. A steady movement stays as it is."""
    return ndimage.median_filter(values, (_GLITCH_WINDOW, 1), mode="mirror")


def check_episodes(title: str, episodes: Sequence[Trajectory], way_out: str = "") -> None:
    magnitudes = np.array([np.abs(steady(each.states)).mean() for each in episodes])
    is_small = magnitudes * _OTHER_MAGNITUDE < magnitudes.max()
    odd = is_small if is_small.mean() <= 0.5 else ~is_small
    _refuse(title, episodes, odd, "states in other units than the rest", way_out)


def check_positions(title: str, episodes: Sequence[Trajectory], units: JointUnits, way_out: str = "") -> None:
    """A servo arm's actions are the positions that its joints then go to."""
    wrong = []
    for each in episodes:
        angles, targets = (units.to_radians(steady(values)) for values in (each.states, each.actions))
        lags = np.median(np.abs(targets - angles), axis=0) > _LARGEST_LAG
        lags[-1] = False  # the jaws stall on what they hold
        moved, told = (np.ptp(np.percentile(values, [10, 90], axis=0), axis=0) for values in (angles, targets))
        wrong.append(lags | ((moved > _MOVES) & (told < moved / 3)))
    joints = ", ".join(np.array(units.joints)[np.any(wrong, axis=0)])
    fault = f"actions that are not the positions of {joints}, in the units of its states"
    _refuse(title, episodes, np.any(wrong, axis=1), fault, way_out)


def position_spread(episodes: Sequence[Trajectory]) -> np.ndarray:
    """For any robot: the std of each number of the state whose target is the action's, and 0 for the others."""
    states = np.concatenate([each.states for each in episodes])
    actions = np.concatenate([each.actions for each in episodes])
    if states.shape != actions.shape:
        return np.zeros(states.shape[1], np.float32)
    spread = states.std(0)
    return spread * (np.median(np.abs(actions - states), axis=0) < _FOLLOWS_WITHIN * spread)


def check_against(
    title: str, episodes: Sequence[Trajectory], column: str, mean: np.ndarray, std: np.ndarray, way_out: str
) -> None:
    """Refuse those whose `column` lies far from a policy's data, in a number in which other episodes lie near it."""
    values = [steady(getattr(each, column)) for each in episodes]
    spread = np.maximum(std, np.median([each.std(0) for each in values], axis=0)).clip(0.1 * std.mean())
    distances = np.abs([each.mean(0) - mean for each in values]) / spread
    odd = distances > _FAR + distances.min(0)
    numbers = ", ".join(map(str, 1 + np.flatnonzero(odd.any(0))))
    fault = f"{column} unlike the other episodes' and the policy's, in number {numbers}, as after another calibration"
    _refuse(title, episodes, odd.any(1), fault, way_out)


def _refuse(title: str, episodes: Sequence[Trajectory], is_odd: np.ndarray, fault: str, way_out: str) -> None:
    odd = [str(each.episode) for each, flag in zip(episodes, is_odd, strict=True) if flag]
    require(not odd, f"{title} has {fault}: episodes {first_few(odd, 10)}. {_REMEDY} {way_out}".strip())
