"""Recordings that replay to success in a twin, and an expert that bends them to other initial states.

The expert shifts each grasp and each release with the object that it is about, as MimicGen does:
https://arxiv.org/abs/2310.17596
"""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import mujoco
import numpy as np
import pydantic
from scipy.interpolate import PchipInterpolator
from scipy.ndimage import uniform_filter1d

from flowrl.base.errors import FlowRLError
from flowrl.envs.so101.kinematics import ARM, gripper_pose, solve_pose, yaw_matrix

if TYPE_CHECKING:
    from flowrl.envs.so101.env import SO101Env

Place = tuple[float, float, float]  # x, y and yaw
_NEAREST = 8  # recordings, of which the expert follows one
_METRES_PER_RADIAN = 0.05  # when places are compared
_STILL = np.radians(0.25)  # a step's travel under which the arm pauses
_STILL_WINDOW = 7  # steps, over which that is averaged
_SETTLED_SHARE = 0.75  # of the way, after which a shift is complete
_DWELL = 6  # steps, for which it stays
_DETOUR = np.radians([4, 4, 4, 5, 6])  # the std by which the expert strays between two key steps


class KeyStep(pydantic.BaseModel):
    """A step at which the gripper has to be in the right place beside an object."""

    step: int
    beside: str
    turns: bool  # whether the object's yaw matters too


class Replay(pydantic.BaseModel):
    episode: int  # in the dataset
    target: str  # the object to move
    places: dict[str, Place]  # at the start
    key_steps: list[KeyStep]
    first_pose: list[float]  # this and the actions are radians, as the joints report them
    actions: list[list[float]]  # up to the success


class Replays(pydantic.BaseModel):
    format_version: Literal[1] = 1
    dataset: str  # an absolute path, or a hub id
    beside: str | None = None  # the same from this file's folder, for when both have moved
    episodes: list[Replay] = pydantic.Field(min_length=1)


def read_replays(file: str) -> Replays:
    try:
        return _parse(Path(file).read_bytes())
    except (OSError, pydantic.ValidationError) as error:
        cause = getattr(error, "strerror", "it is damaged, or from a newer flowrl")
        raise FlowRLError(f"Cannot read env.replays={file}: {cause}. Run flowrl.match again.") from error


_parse = functools.lru_cache(maxsize=1)(Replays.model_validate_json)


def set_up(env: "SO101Env", replay: Replay) -> None:
    """Start an episode as the recording did."""
    env.reset(seed=0)
    env.target = replay.target
    for name, (x, y, yaw) in replay.places.items():
        env.put(name, (x, y), yaw)
    env.move_arm(env.units.from_radians(np.array(replay.first_pose)))


def retarget(
    env: "SO101Env", replays: Replays, offsets: np.ndarray, rng: np.random.Generator, aim_error: float
) -> np.ndarray:
    """True joint targets for the env's present start. `offsets` are the recorded arm's."""
    places = {name: _place_of(env, name) for name in env.extents}
    replay = _choose(replays.episodes, places, env.target, rng)
    recorded = np.array(replay.actions) + offsets
    moving = _moving_steps(recorded)
    scratch = mujoco.MjData(env.model)

    # Each knot is a step, and how far the joints are shifted there.
    knots: list[tuple[float, np.ndarray]] = [(0, env.data.ctrl[ARM] - recorded[moving[0], ARM])]
    for key in replay.key_steps:
        *was, old_yaw = replay.places[key.beside]
        *now, new_yaw = places[key.beside]
        point, axes = gripper_pose(env.model, scratch, recorded[key.step])
        turn = yaw_matrix(new_yaw - old_yaw if key.turns else _bearing(now) - _bearing(was))
        aim = np.append(now + rng.normal(0, aim_error, 2), 0)
        shift = solve_pose(env.model, scratch, aim + turn @ (point - (*was, 0)), turn @ axes) - recorded[key.step, ARM]
        left = knots[-1][0]
        arrival = max(int(np.searchsorted(moving, key.step)), knots[-1][0] + 1)
        settled = left + _SETTLED_SHARE * (arrival - left)
        halfway = (knots[-1][1] + shift) / 2 + rng.normal(0, _DETOUR)
        knots += [((left + settled) / 2, halfway), (settled, shift), (arrival + _DWELL, shift)]

    steps, shifts = zip(*knots, strict=True)
    angles = recorded[moving]
    angles[:, ARM] += PchipInterpolator(steps, shifts)(np.arange(len(moving)).clip(max=steps[-1]))
    return angles


def _place_of(env: "SO101Env", name: str) -> Place:
    x, y, _ = env.middle(name)
    axes = env.data.body(name).xmat
    return x, y, float(np.arctan2(axes[3], axes[0]))


def _bearing(place: list[float]) -> float:
    return float(np.arctan2(place[1], place[0]))


def _choose(replays: list[Replay], places: dict[str, Place], target: str, rng: np.random.Generator) -> Replay:
    def distance(replay: Replay) -> float:
        gaps = [np.subtract(places[name], place) * (1, 1, _METRES_PER_RADIAN) for name, place in replay.places.items()]
        return float(np.linalg.norm(gaps))

    suited = [replay for replay in replays if replay.target == target]
    if not suited:
        raise FlowRLError(f"No recording that replays moves {target}. Record some, or take it out of the task's goal.")
    nearest = sorted(suited, key=distance)[:_NEAREST]
    return nearest[rng.integers(len(nearest))]


def _moving_steps(angles: np.ndarray) -> np.ndarray:
    """A policy is not told the time, so it could not tell when a pause is over. Pauses are left out."""
    smooth = uniform_filter1d(angles, _STILL_WINDOW, axis=0, mode="nearest")
    moves = np.abs(np.gradient(smooth, axis=0)).max(1) > _STILL
    moves[-_DWELL:] = True
    return np.flatnonzero(moves)
