"""A dataset's episodes as a robot's: its states, its actions, and what its cameras saw."""

import functools
import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from lerobot.utils.constants import ACTION, DONE, OBS_ENV_STATE, OBS_IMAGES, OBS_STATE, SUCCESS

from flowrl.base.errors import require
from flowrl.checkpoints.locate import read_json
from flowrl.data.dataset import INTERVENTION, OUTCOMES, DamagedEpisode, Dataset, Recording
from flowrl.data.trajectory import Trajectory

log = logging.getLogger(__name__)
LABELLING = f'Put an {OUTCOMES} like {{"0": true, "1": false}} in its folder, or add a boolean column {SUCCESS}.'


def open_dataset(name: str, setting: str) -> Dataset:
    dataset = Dataset(name, setting)
    require(
        {ACTION, OBS_STATE} <= dataset.features.keys() and dataset.cameras,
        f"{dataset.title} needs frames with a camera, {OBS_STATE} and {ACTION}. It has {sorted(dataset.features)}.",
    )
    return dataset


def plain_joint_names(names: Sequence[str]) -> tuple[str, ...]:
    """Without what lerobot's releases put around them."""
    return tuple(name.lower().removeprefix("main_").removesuffix(".pos") for name in names)


def read_trajectories(
    dataset: Dataset,
    cameras: Sequence[str] = (),
    joints: Sequence[str] = (),
    side: int | None = None,
    of_attempts: bool = False,
) -> list[Trajectory]:
    """The episodes that are sound, in these `cameras` too, whose images are shrunk to `side`.

    Columns that name these `joints` come in their order.
    """
    optional = [key for key in (SUCCESS, DONE, INTERVENTION, OBS_ENV_STATE) if key in dataset.features]
    labels = _owners_labels(dataset)
    unlabelled = None if of_attempts or dataset.is_of_rollouts else True  # a person who fails records it again
    order: dict[str, list[int] | slice] = {}
    for key in (OBS_STATE, ACTION):
        names = plain_joint_names(dataset.names(key))
        order[key] = list(map(names.index, joints)) if joints and sorted(names) == sorted(joints) else slice(None)
    return [
        Trajectory(
            states=each.columns[OBS_STATE][:, order[OBS_STATE]],
            actions=each.columns[ACTION][:, order[ACTION]],
            instructions=each.instructions,
            success=labels.get(each.number, _outcome(each, unlabelled)),
            simulator_states=each.columns.get(OBS_ENV_STATE),
            taken_over=each.columns[INTERVENTION][:, 0] > 0 if INTERVENTION in each.columns else None,
            episode=each.number,
            videos={camera: functools.partial(dataset.frames, each, camera, side=side) for camera in cameras},
            pictured=range(len(each)),
        )
        for each in dataset.recordings([OBS_STATE, ACTION, *optional], cameras)
    ]


def _outcome(recording: Recording, unlabelled: bool | None) -> bool | None:
    columns = recording.columns
    if SUCCESS not in columns:
        return unlabelled
    was_stopped = INTERVENTION in columns and DONE in columns and not columns[DONE].any()
    return bool(columns[SUCCESS].any()) or (None if was_stopped else False)


def _owners_labels(dataset: Dataset) -> dict[int, bool]:
    return read_labels(dataset.root / OUTCOMES, dataset.last_episode) if (dataset.root / OUTCOMES).exists() else {}


def read_labels(file: Path, last: int) -> dict[int, bool]:
    """From JSON like ``{"0": true, "3": false}``, for episodes up to the `last`."""
    given = read_json(file)
    known = set(map(str, range(last + 1)))
    wrong = {key: value for key, value in given.items() if key not in known or value not in (False, True)}
    require(not wrong, f"{file} has {dict(list(wrong.items())[:3])}. Give true or false for episodes from 0 to {last}.")
    return {int(key): bool(value) for key, value in given.items()}


def no_success(title: str, trajectories: Sequence[Trajectory]) -> str:
    if any(each.success is None for each in trajectories):
        return f"{title} holds a policy's rollouts, and does not say which succeed. {LABELLING}"
    return f"No episode of {title} succeeds, by its {SUCCESS}. Record some that do."


def loaded(trajectories: Iterable[Trajectory], stride: int = 1) -> Iterator[Trajectory]:
    """One whose images turn out to be damaged is named, and left out."""
    for trajectory in trajectories:
        try:
            yield trajectory.loaded(stride)
        except DamagedEpisode as damage:
            log.warning("Warning: leaving out an episode. %s", damage)


def camera_name(key: str) -> str:
    return key.removeprefix(f"{OBS_IMAGES}.")
