"""A dataset's episodes as a robot's: its states, its actions, and what its cameras saw."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from lerobot.utils.constants import ACTION, OBS_ENV_STATE, OBS_IMAGE, OBS_IMAGES, OBS_STATE, SUCCESS

from flowrl.base.errors import require
from flowrl.data.dataset import DamagedEpisode, Dataset, Recording
from flowrl.data.demonstrations import Demonstration
from flowrl.envs.so101.units import JOINTS

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Log:
    """An episode without its images."""

    recording: Recording
    states: np.ndarray  # (steps, state size)
    actions: np.ndarray  # (steps, A)
    instruction: str
    success: bool  # true unless the dataset says otherwise
    simulator_states: np.ndarray | None  # (steps, size)

    @property
    def episode(self) -> int:
        return self.recording.number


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


def read_logs(dataset: Dataset, cameras: Sequence[str] = (), joints: Sequence[str] = JOINTS) -> list[Log]:
    """The episodes that are sound, in these `cameras` too. Columns that name these `joints` come in their order."""
    optional = [key for key in (SUCCESS, OBS_ENV_STATE) if key in dataset.features]
    order: dict[str, list[int] | slice] = {}
    for key in (OBS_STATE, ACTION):
        names = plain_joint_names(dataset.names(key))
        order[key] = list(map(names.index, joints)) if joints and sorted(names) == sorted(joints) else slice(None)
    return [
        Log(
            recording=each,
            states=each.columns[OBS_STATE][:, order[OBS_STATE]],
            actions=each.columns[ACTION][:, order[ACTION]],
            instruction=each.instruction,
            success=SUCCESS not in each.columns or bool(each.columns[SUCCESS].any()),
            simulator_states=each.columns.get(OBS_ENV_STATE),
        )
        for each in dataset.recordings([OBS_STATE, ACTION, *optional], cameras)
    ]


def kept_steps(episode: Log, stride: int) -> list[int]:
    """The first, and every `stride`-th."""
    return sorted({0, *range(episode.episode % stride, len(episode.states), stride)})


def read_episodes(
    dataset: Dataset, logs: Sequence[Log], cameras: Sequence[str], stride: int = 1, side: int | None = None
) -> Iterator[Demonstration]:
    """One whose images turn out to be damaged is named, and left out."""
    for each in logs:
        steps = kept_steps(each, stride)
        try:
            clips = {camera_name(key): dataset.frames(each.recording, key, steps, side) for key in cameras}
        except DamagedEpisode as damage:
            log.warning("Warning: leaving out an episode. %s", damage)
            continue
        observations = {}
        for number, step in enumerate(steps):
            pixels = {name: clip[number] for name, clip in clips.items()}
            observations[step] = {"pixels": pixels.get(OBS_IMAGE, pixels), "agent_pos": each.states[step]}
        yield Demonstration(each.actions, observations, each.instruction, each.success)


def at_rate(episode: Demonstration, ratio: float) -> Demonstration:
    """With `ratio` times as many steps a second. This is right only for actions that are positions."""
    recorded = np.arange(len(episode.actions))
    wanted = np.arange(round(recorded[-1] * ratio) + 1) / ratio
    actions = np.column_stack([np.interp(wanted, recorded, column) for column in episode.actions.T])
    observations = {round(step * ratio): seen for step, seen in reversed(episode.observations.items())}
    return replace(episode, actions=actions.astype(np.float32), observations=dict(sorted(observations.items())))


def camera_name(key: str) -> str:
    return key.removeprefix(f"{OBS_IMAGES}.")
