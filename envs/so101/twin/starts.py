"""Completes an owner's task from the recordings: where the objects start, their colours, the wording and the time."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from flowrl.envs.so101.tasks.task_file import TaskFile
from flowrl.envs.so101.twin.motion import Motion
from flowrl.envs.so101.twin.survey import Survey

_TIME_TO_SPARE = 1.5  # times a typical recording
_SLACK = np.array([0.003, 0.003, 0.03])  # beyond the places that were seen
_BASE = np.array([[-0.08, -0.1], [0.2, 0.1]])  # where the folded arm is
_AROUND = 0.03  # metres that clutter keeps from an object


def first_places(found: Survey, is_shown: np.ndarray) -> list[dict[str, np.ndarray]]:
    """Each episode's (x, y, yaw) by object. Of the yaws that look alike, this takes the one that the jaws grasped."""
    scene = found.scene
    places = np.where(is_shown[..., None], scene.places, np.nan)
    guessed = scene.guessed_places()
    grasped = {carry.name for carries in scene.carries for carry in carries}
    for number, (name, symmetry) in enumerate(zip(scene.names, found.symmetries, strict=True)):
        yaws = places[:, number, 2]
        if not symmetry:
            yaws *= 0
            continue
        typical = np.angle(np.nansum(np.exp(2j * np.pi * yaws / symmetry))) * symmetry / (2 * np.pi)
        yaws -= symmetry * np.round((yaws - (guessed[:, number, 2] if name in grasped else typical)) / symmetry)
    return known_places(scene.names, places)


def known_places(names: Sequence[str], places: np.ndarray) -> list[dict[str, np.ndarray]]:
    return [
        {name: place for name, place in zip(names, episode, strict=True) if np.isfinite(place).all()}
        for episode in places
    ]


def complete_task(
    task: TaskFile,
    motions: Sequence[Motion],
    places: Sequence[Mapping[str, np.ndarray]],
    colors: Mapping[str | None, np.ndarray],
) -> TaskFile:
    """What the owner's file says stays."""
    content: dict[str, Any] = task.model_dump(mode="json", exclude_unset=True)
    content.setdefault("instruction", list(dict.fromkeys(motion.log.instructions[0] for motion in motions)))
    lengths = [len(motion.angles) for motion in motions]
    content.setdefault("steps", max(*lengths, math.ceil(_TIME_TO_SPARE * np.median(lengths))))
    for name, thing in content["objects"].items():
        if not thing.get("start"):
            thing["start"] = _start(np.array([episode[name] for episode in places if name in episode]))
        if name in colors and not thing.keys() & {"color", "mjcf"}:
            thing["color"] = colors[name].tolist()
    return TaskFile.model_validate(content)


def _start(seen: np.ndarray) -> dict[str, list[float]]:
    """The range of a sample falls short of the true one by about one gap at each end."""
    slack = np.ptp(seen, axis=0) / max(len(seen) - 1, 4) + _SLACK * seen.any(0)
    ends = np.stack([seen.min(0) - slack, seen.max(0) + slack], axis=1)
    return dict(zip(("x", "y", "yaw"), ends.tolist(), strict=True))


def workspace(task: TaskFile) -> list[list[float]]:
    corners = [*_BASE]
    for thing in task.objects.values():
        assert thing.start is not None
        low, high = np.transpose([thing.start.x, thing.start.y])
        reach = max(thing.size, default=0.05) / 2 + _AROUND
        corners += [low - reach, high + reach]
    return [np.min(corners, axis=0).tolist(), np.max(corners, axis=0).tolist()]
