"""Reads the demonstrations and the attempts, and refuses those that cannot be learned from together."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from lerobot.utils.constants import ACTION

from flowrl.adapters.base import Adapter
from flowrl.algorithms.offline.hindsight import label_steps
from flowrl.algorithms.offline.weights import attempt_weights, is_idle
from flowrl.algorithms.settings import OfflineConfig
from flowrl.base.errors import first_few, require
from flowrl.data.agreement import check_scale
from flowrl.data.dataset import Dataset
from flowrl.data.episodes import check_episodes
from flowrl.data.recordings import LABELLING, no_success, plain_joint_names, read_trajectories
from flowrl.data.trajectory import Trajectory
from flowrl.simulation.contract import STATE

log = logging.getLogger(__name__)
Judge = Callable[[Trajectory], bool]


@dataclass(frozen=True)
class Source:
    dataset: Dataset
    episodes: list[Trajectory]  # in which only the steps to learn from are `pictured`
    weights: list[np.ndarray]  # for each step of each
    label_steps: list[np.ndarray]  # for each step of each, the one at which its label begins
    is_of_attempts: bool


def read_sources(
    demonstrations: Dataset, attempts: Sequence[Dataset], adapter: Adapter, config: OfflineConfig, judge: Judge | None
) -> list[Source]:
    sources = []
    for dataset in (demonstrations, *attempts):
        episodes = _read(dataset, demonstrations, adapter, dataset in attempts)
        if dataset in attempts:
            episodes = _with_outcomes(dataset, episodes, judge)
            weights = [attempt_weights(each, dataset.fps) for each in episodes]
        else:
            require(any(each.success for each in episodes), no_success(dataset.title, episodes))
            weights = [np.full(len(each), float(bool(each.success))) for each in episodes]
        if source := _worth_learning(dataset, episodes, weights, dataset in attempts, config):
            sources.append(source)
    require(
        not attempts or any(source.is_of_attempts for source in sources),
        "algo.attempts has neither a success nor a correction. Take over when the policy goes wrong.",
    )
    return sources


def _read(dataset: Dataset, first: Dataset, adapter: Adapter, of_attempts: bool) -> list[Trajectory]:
    config = adapter.config
    cameras = [key for key in config.image_features if key in first.cameras]
    joints = plain_joint_names(first.names(ACTION))
    wanted = {key: config.input_features.get(key, config.action_feature).shape[0] for key in (STATE, ACTION)}
    found = {key: dataset.features[key]["shape"][0] for key in wanted}
    require(found == wanted, f"{dataset.title} has the sizes {found}, and the policy {wanted}. Name its robot's data.")
    require(
        set(cameras) <= dataset.cameras.keys() and dataset.fps == first.fps,
        f"{dataset.title} has {list(dataset.cameras)} at {dataset.fps:g} fps, and {first.title} has {cameras} at "
        f"{first.fps:g}. Record with the same cameras and rate.",
    )
    side = max(getattr(config, "resize_imgs_with_padding", None) or [0])
    episodes = read_trajectories(dataset, cameras, joints, side, of_attempts)
    require(all(all(each.instructions) for each in episodes), f"{dataset.title} has lost its tasks. Copy it again.")
    check_episodes(dataset.title, episodes)
    remedy = "Record with the units and the calibration that the policy was trained with."
    stats = adapter.checkpoint.processors.stats
    check_scale(dataset.title, np.concatenate([each.states for each in episodes]), stats, remedy)
    check_scale(dataset.title, np.concatenate([each.actions for each in episodes]), stats, remedy, ACTION)
    return episodes


def _with_outcomes(dataset: Dataset, attempts: list[Trajectory], judge: Judge | None) -> list[Trajectory]:
    if judge:
        attempts = [replace(each, success=judge(each)) if each.success is None else each for each in attempts]
    unjudged = [each for each in attempts if each.success is None and not _is_all_by_hand(each)]
    has_takeovers = any(each.taken_over is not None and each.taken_over.any() for each in attempts)
    require(
        len(unjudged) < len(attempts) or has_takeovers,
        f"{dataset.title} does not say which attempts succeed. {LABELLING} Or choose a learned reward.",
    )
    if unjudged:
        numbers = first_few([str(each.episode) for each in unjudged], 10)
        log.warning(
            "Warning: in %s, only the corrections of episodes %s count: they have no outcome.", dataset.title, numbers
        )
    return attempts


def _is_all_by_hand(attempt: Trajectory) -> bool:
    return attempt.taken_over is not None and bool(attempt.taken_over.all())


def _worth_learning(
    dataset: Dataset, episodes: list[Trajectory], weights: list[np.ndarray], of_attempts: bool, config: OfflineConfig
) -> Source | None:
    spread = np.concatenate([np.hstack([each.states, each.actions]) for each in episodes]).std(0)
    source = Source(dataset, [], [], [], of_attempts)
    for episode, own in zip(episodes, weights, strict=True):
        steps = label_steps(episode, own, dataset.fps, spread[: episode.states.shape[1]], config.hindsight_seconds)
        useful = np.flatnonzero(((own > 0) & ~is_idle(episode, dataset.fps, spread))[steps])
        if len(useful):
            source.episodes.append(replace(episode, pictured=useful[:: config.stride].tolist()))
            source.weights.append(own[steps])
            source.label_steps.append(steps)
    return source if source.episodes else None
