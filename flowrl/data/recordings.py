"""Reads the episodes of a `LeRobotDataset` that a user names."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.datasets.video_utils import decode_video_frames, get_safe_default_video_backend
from lerobot.utils.constants import ACTION, OBS_ENV_STATE, OBS_IMAGE, OBS_IMAGES, OBS_STATE, SUCCESS
from torch import Tensor
from torch.nn import functional as F

from flowrl.base.errors import FlowRLError, require
from flowrl.data.demonstrations import Demonstration

_DECODED_AT_ONCE = 64  # steps
_video_backend = functools.cache(get_safe_default_video_backend)  # which may warn each time that it is asked


def open_dataset(name: str, setting: str) -> LeRobotDataset:
    """`name` is a folder or a hub id."""
    folder = Path(name).expanduser()
    if folder.exists() or name.count("/") != 1 or name.startswith((".", "/", "~")):
        require(
            (folder / "meta/info.json").is_file(), f"{setting}={name} has no meta/info.json. Name a dataset's root."
        )
    try:
        dataset = LeRobotDataset("local/dataset", folder) if folder.exists() else LeRobotDataset(name)
    except Exception as error:
        raise FlowRLError(
            f"Cannot open {setting}={name}: {error}\nName a LeRobotDataset's folder or hub id."
        ) from error
    require(
        {ACTION, OBS_STATE} <= dataset.features.keys() and camera_keys(dataset) and dataset.num_frames,
        f"{setting}={name} needs frames with a camera, {OBS_STATE} and {ACTION}. It has {sorted(dataset.features)}.",
    )
    return dataset


def camera_keys(dataset: LeRobotDataset) -> list[str]:
    """Without the depth maps, which no policy here reads."""
    return [key for key in dataset.meta.camera_keys if key not in dataset.meta.depth_keys]


def frame_size(dataset: LeRobotDataset, key: str) -> tuple[int, int]:
    """A camera's height and width. Some datasets declare their channels first."""
    shape = dataset.features[key]["shape"]
    height, width = shape[1:] if shape[0] == 3 else shape[:2]
    return height, width


@dataclass(frozen=True)
class Log:
    """An episode without its images."""

    episode: int
    rows: np.ndarray  # in the dataset
    states: np.ndarray  # (steps, state size)
    actions: np.ndarray  # (steps, A)
    instruction: str
    success: bool  # true unless the dataset says otherwise
    simulator_states: np.ndarray | None  # (steps, size)


def read_logs(dataset: LeRobotDataset) -> list[Log]:
    optional = [key for key in (SUCCESS, OBS_ENV_STATE) if key in dataset.features]
    columns = ["episode_index", "task_index", OBS_STATE, ACTION, *optional]
    table = dataset.hf_dataset.select_columns(columns).with_format("numpy")[:]

    def vectors(key: str, rows: np.ndarray) -> np.ndarray:
        return table[key][rows].reshape(len(rows), -1).astype(np.float32)

    logs = []
    for episode in np.unique(table["episode_index"]):
        rows = np.flatnonzero(table["episode_index"] == episode)
        log = Log(
            episode=int(episode),
            rows=rows,
            states=vectors(OBS_STATE, rows),
            actions=vectors(ACTION, rows),
            instruction=str(dataset.meta.tasks.iloc[int(table["task_index"][rows[0]])].name),
            success=SUCCESS not in table or bool(table[SUCCESS][rows].any()),
            simulator_states=vectors(OBS_ENV_STATE, rows) if OBS_ENV_STATE in table else None,
        )
        logs.append(log)
    return logs


def read_frames(dataset: LeRobotDataset, log: Log, key: str, steps: Sequence[int], side: int | None) -> np.ndarray:
    """One camera's (steps, height, width, 3). Images larger than `side` are shrunk as the policy would shrink them."""
    try:
        if key in dataset.meta.video_keys:
            images = _decode(dataset, log.episode, key, steps)
        else:
            column = dataset.hf_dataset.select_columns([key])
            images = [(255 * column[int(log.rows[step])][key]).round() for step in steps]
    except Exception as error:
        raise FlowRLError(
            f"Cannot read {key} in episode {log.episode} of {dataset.root}: {error}\nCopy the dataset again, or delete "
            "that episode with lerobot-edit-dataset."
        ) from error
    return np.stack([_shrunk(image, side) for image in images])


def read_episodes(
    dataset: LeRobotDataset, numbers: Sequence[int], stride: int = 1, side: int | None = None
) -> Iterator[Demonstration]:
    """The first frame of each, and every `stride`-th."""
    logs = read_logs(dataset)
    for log in (logs[number] for number in numbers):
        steps = sorted({0, *range(log.episode % stride, len(log.rows), stride)})
        clips = {camera_name(key): read_frames(dataset, log, key, steps, side) for key in camera_keys(dataset)}
        observations = {}
        for number, step in enumerate(steps):
            pixels = {name: clip[number] for name, clip in clips.items()}
            observations[step] = {"pixels": pixels.get(OBS_IMAGE, pixels), "agent_pos": log.states[step]}
        yield Demonstration(log.actions, observations, log.instruction, log.success)


def camera_name(key: str) -> str:
    return key.removeprefix(f"{OBS_IMAGES}.")


def _decode(dataset: LeRobotDataset, episode: int, key: str, steps: Sequence[int]) -> list[Tensor]:
    """Frames that lie close together are decoded in one pass, which is far faster than seeking each."""
    file = dataset.root / dataset.meta.get_video_file_path(episode, key)
    first = dataset.meta.episodes[episode][f"videos/{key}/from_timestamp"]
    frames: list[Tensor] = []
    for _, nearby in itertools.groupby(steps, lambda step: step // _DECODED_AT_ONCE):
        times = [first + step / dataset.fps for step in nearby]
        frames.extend(decode_video_frames(file, times, 0.5 / dataset.fps, _video_backend(), return_uint8=True))
    return frames


def _shrunk(image: Tensor, side: int | None) -> np.ndarray:
    if side and (ratio := max(image.shape[1:]) / side) > 1:
        size = [int(length / ratio) for length in image.shape[1:]]
        image = F.interpolate(image[None].float(), size, mode="bilinear")[0].round()
    return image.to(torch.uint8).permute(1, 2, 0).numpy()
