"""The one comparison of datasets, checkpoints and envs. lerobot makes none, and the price is a flat curve.

The reader has already put an SO-101's columns in order. Here units are converted where that is safe, what cannot work
is refused, and what may be meant is warned of.
"""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import median

import numpy as np
from lerobot.utils.constants import ACTION, OBS_STATE
from torch import Tensor

from flowrl.base.errors import first_few, require
from flowrl.checkpoints.dataset import TrainingData
from flowrl.data.dataset import Dataset
from flowrl.data.episodes import check_against, check_episodes, check_positions, steady
from flowrl.data.recordings import plain_joint_names
from flowrl.data.trajectory import Trajectory
from flowrl.simulation.contract import EnvSpec
from flowrl.simulation.units import JointUnits

log = logging.getLogger(__name__)
AS_RECORDED = "as_recorded"
_OTHER_POSE = 0.08  # of a joint's range, beyond every first state of the data
_OTHER_SHAPE = 0.1  # in the logarithm of an image's aspect ratio
# Misfits between two sets of states, in standard deviations or in factors of e between those:
_NOTICEABLE = 0.15
_SUSPECT = 1.5
_PLAINLY_WRONG = 3
_BEYOND_THE_ARM = 25  # degrees past a joint's limit, which no calibration of lerobot's present ones reaches
_DEGREES_PER_TICK = 360 / 4095
_MANY_READINGS = 50
_TURNS_FREELY = 300  # degrees of range


def profile_of(dataset: Dataset, logs: Sequence[Trajectory], joints: Sequence[str] | None = None) -> TrainingData:
    """`joints` is the order that the `logs` were asked to be read in."""
    names = plain_joint_names(dataset.names(ACTION)) if ACTION in dataset.features else ()
    profile = TrainingData(
        fps=dataset.fps,
        image_sizes=tuple(dataset.cameras.values()),
        joints=tuple(joints) if joints and sorted(joints) == sorted(names) else names,
    )
    if not logs:
        return profile
    first = np.stack([steady(each.states)[0] for each in logs])
    return replace(
        profile,
        instructions=tuple(dict.fromkeys(said for each in logs for said in each.instructions if said)),
        first_states=(tuple(first.min(0).tolist()), tuple(first.max(0).tolist())),
        steps=round(median(len(each.states) for each in logs)),
    )


def compare_with_env(title: str, data: TrainingData, spec: EnvSpec) -> None:
    """`title` names the data in messages."""
    joints = plain_joint_names(spec.joint_names)
    require(
        data.joints == joints or sorted(data.joints) != sorted(joints),
        f"{title} has its joints in the order {list(data.joints)}, and the env in the order {list(joints)}, so the "
        "policy would move the wrong ones. Put the dataset's columns in that order, and train the policy again.",
    )
    if data.fps and abs(data.fps - spec.fps) > 0.01 * data.fps:
        _warn(f"{title} has {data.fps:g} fps, and the env runs at {spec.fps:g}, so the arm moves at another speed.")
    said = {_words(each) for each in (spec.instruction, *spec.instructions)}
    if data.instructions and spec.task_count == 1 and said.isdisjoint(map(_words, data.instructions)):
        theirs = first_few(list(map(repr, data.instructions)))
        _warn(f"{title} has the instruction {theirs}, and the env {spec.instruction!r}. Set env.instruction to match.")
    if data.steps and data.fps and data.steps / data.fps > spec.max_steps / spec.fps:
        _warn(
            f"{title} has episodes of about {data.steps} steps, longer than the env's limit of {spec.max_steps}, so a "
            "policy that moves as they do runs out of time. Raise `steps` in the task file, or env.max_steps."
        )
    if joints and data.first_states and len(data.first_states[0]) == len(spec.first_state) == len(joints):
        outside = np.abs(spec.first_state - spec.first_state.clip(*map(np.array, data.first_states)))
        far = np.array(joints)[outside > _OTHER_POSE * (spec.action_high - spec.action_low)]
        if len(far):
            _warn(
                f"{title} has another first pose than the env, in {', '.join(far)}: about "
                f"{rounded(np.mean(data.first_states, 0))} against {rounded(spec.first_state)}. Set "
                "env.desk.first_pose, or fit a twin with flowrl.match. If the poses are alike, check the calibration."
            )
    shapes = [np.log(width / height) for height, width, _ in spec.cameras.values()]
    unmatched = [(h, w) for h, w in data.image_sizes if np.abs(np.subtract(shapes, np.log(w / h))).min() > _OTHER_SHAPE]
    if unmatched:
        height, width = unmatched[0]
        _warn(f"{title} has images of {height} x {width}, and the env's have another shape. Set env.image_size.")


def fit_to_env(
    dataset: Dataset,
    logs: Sequence[Trajectory],
    spec: EnvSpec,
    stats: Mapping[str, Mapping[str, Tensor]],
    units: str | None = None,
) -> list[Trajectory]:
    """The logs in the env's units, and with an instruction, if they agree with the env and a checkpoint's `stats`.

    `units` is the user's word on those of the dataset.
    """
    sizes = [logs[0].states.shape[1], logs[0].actions.shape[1]]
    ours = [len(spec.first_state), len(spec.action_low)]
    require(sizes == ours, f"{dataset.title} has a state and an action of {sizes} numbers, and the env of {ours}.")
    require(
        spec.units or units in (None, AS_RECORDED),
        f"demos.units={units} converts an SO-101's joints, and this env is not one. Remove it.",
    )
    is_doubted = units != AS_RECORDED
    if units is None:
        units = _find_units(dataset, logs, spec, stats)
    if spec.units and units not in (AS_RECORDED, spec.units.name):
        log.info("Converting %s from %s to %s.", dataset.title, units, spec.units.name)
        logs = _converted(logs, units, spec.units)
    if spec.units and is_doubted:
        check_positions(dataset.title, logs, spec.units, f"If they are right, set demos.units={AS_RECORDED}.")
    if not all(all(each.instructions) for each in logs):
        _warn(f"{dataset.title} has lost some instructions, so those episodes get the env's, {spec.instruction!r}.")
    logs = [replace(each, instructions=[said or spec.instruction for said in each.instructions]) for each in logs]
    profile = profile_of(dataset, logs, plain_joint_names(spec.joint_names))
    if spec.units:  # positions can be resampled, which the caller does
        profile = replace(profile, fps=spec.fps, steps=round((profile.steps or 0) * spec.fps / dataset.fps))
    compare_with_env(dataset.title, profile, spec)
    return logs


def possible_units(logs: Sequence[Trajectory]) -> list[str]:
    """Of an SO-101's logs, the likeliest first. Degrees and -100..100 are told apart by a value beyond 100, or by
    the encoder's ticks: in degrees, those are alike in every joint.
    """
    largest = max(np.abs(steady(each.states)[:, :-1]).max() for each in logs)
    if largest < 2 * np.pi:
        return ["radians"]
    if largest > 100.5:
        return ["degrees"]
    gaps = [np.diff(np.unique(joint)) for joint in np.concatenate([each.states[:, :-1] for each in logs]).T]
    ticks = [each.min() for each in gaps if len(each) > _MANY_READINGS and np.mean(each < 1.01 * each.min()) > 0.2]
    if len(ticks) < 2:  # a simulator's readings have no ticks
        return ["degrees", "range"]
    return ["degrees"] if np.allclose(ticks, _DEGREES_PER_TICK, rtol=0.005) else ["range"]


def check_calibration(dataset: Dataset, logs: Sequence[Trajectory], units: JointUnits) -> None:
    """Refuse logs that the arm could not have made in these units."""
    angles = units.to_radians(_states(logs))
    beyond = np.degrees(np.abs(angles - angles.clip(*units.limits.T))) > _BEYOND_THE_ARM
    has_stops = np.degrees(np.ptp(units.limits, axis=1)) < _TURNS_FREELY
    wrong = np.array(units.joints)[(beyond.mean(0) > 0.1) & has_stops]
    require(
        not len(wrong),
        f"{dataset.title} has {', '.join(wrong)} far outside the arm's range, in {units.name}. It has other units, or "
        "a calibration from before lerobot's of June 2025. Calibrate it with lerobot-calibrate, and record again.",
    )


def _find_units(
    dataset: Dataset, logs: Sequence[Trajectory], spec: EnvSpec, stats: Mapping[str, Mapping[str, Tensor]]
) -> str:
    """Radians are plain to see. Any other doubt is the user's to settle."""
    units = AS_RECORDED
    way_out = f"If it is right, set demos.units={AS_RECORDED}."
    check_episodes(dataset.title, logs, way_out)
    if spec.units:
        possible = possible_units(logs)
        units = spec.units.name if spec.units.name in possible else possible[0]
        check_calibration(dataset, logs, spec.units.named(units))
        misfits = {
            name: _misfit(_states(_converted(logs, name, spec.units)), stats.get(OBS_STATE, {})) for name in possible
        }
        typical = {name: float(np.sqrt(np.mean(misfit**2))) for name, misfit in misfits.items()}
        best = min(typical, key=typical.__getitem__)
        require(
            typical[units] < max(_NOTICEABLE, 2 * typical[best]),
            f"{dataset.title} fits the policy's statistics far better in the units `{best}` than in `{units}`. Set "
            f"demos.units={best} to convert it, or demos.units={units} if that is right.",
        )
        logs = _converted(logs, units, spec.units)
    check_scale(dataset.title, _states(logs), stats, way_out)
    actions = np.concatenate([each.actions for each in logs])
    if not spec.units:
        check_scale(dataset.title, actions, stats, way_out, ACTION)
    for column, key, values in (("states", OBS_STATE, _states(logs)), ("actions", ACTION, actions)):
        check_against(dataset.title, logs, column, *_mean_and_std(stats.get(key, {}), values), way_out)
    return units


def check_scale(
    title: str, values: np.ndarray, stats: Mapping[str, Mapping[str, Tensor]], way_out: str, key: str = OBS_STATE
) -> None:
    """Hold a column of a dataset against a checkpoint's statistics."""
    misfit = _misfit(values, stats.get(key, {}))
    sides = f"{title} has its {key} around {rounded(values.mean(0))}, and the policy was trained around "
    sides += f"{rounded(_mean_and_std(stats.get(key, {}), values)[0])}."
    require(np.mean(misfit > _PLAINLY_WRONG) < 0.3, f"{sides} It has other units, or another calibration. {way_out}")
    if misfit.max() > _SUSPECT:
        _warn(f"{sides} Check the units and the calibration of number {misfit.argmax() + 1}.")


def _states(logs: Sequence[Trajectory]) -> np.ndarray:
    return np.concatenate([steady(each.states) for each in logs])


def _converted(logs: Sequence[Trajectory], source: str, target: JointUnits) -> list[Trajectory]:
    def convert(values: np.ndarray) -> np.ndarray:
        return target.from_radians(target.named(source).to_radians(values))

    return [replace(each, states=convert(each.states), actions=convert(each.actions)) for each in logs]


def _misfit(states: np.ndarray, stats: Mapping[str, Tensor]) -> np.ndarray:
    """For each number of a column: how far its mean is from a checkpoint's, or its spread."""
    mean, std = _mean_and_std(stats, states)
    spread = states.std(0)
    shift = np.abs(states.mean(0) - mean) / np.maximum(std, spread).clip(1e-9)
    scale = np.abs(np.log(np.where(spread > 0, spread, std) / std))  # a number that never varies shows no scale
    return np.maximum(shift, scale)


def _mean_and_std(stats: Mapping[str, Tensor], otherwise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if {"mean", "std"} <= stats.keys():
        return stats["mean"].cpu().numpy(), stats["std"].cpu().numpy().clip(1e-9)
    for ends in (("q01", "q99"), ("min", "max")):
        if set(ends) <= stats.keys():
            low, high = (stats[name].cpu().numpy() for name in ends)
            return (low + high) / 2, ((high - low) / 4).clip(1e-9)
    return otherwise.mean(0), otherwise.std(0).clip(1e-9)


def _words(instruction: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+", instruction.lower()))


def _warn(message: str) -> None:
    log.warning("Warning: %s", message)


def rounded(values: np.ndarray) -> list[float]:
    return [round(float(value), 2) for value in values]
