"""What a new policy takes from its demonstrations: the shapes of its inputs and outputs, and their statistics."""

from collections.abc import Sequence

import numpy as np
import torch
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.utils.constants import ACTION, OBS_STATE

from flowrl.checkpoints.processors import Stats
from flowrl.data.trajectory import Trajectory

Features = dict[str, dict[str, PolicyFeature]]
_SMALLEST_SPREAD = 0.02  # as a share of the other columns': one that never varies could not be normalised


def features_of(episode: Trajectory) -> Features:
    """As a policy's config declares them."""
    inputs = {OBS_STATE: PolicyFeature(FeatureType.STATE, episode.states.shape[1:])}
    for key, (image,) in episode.images([0]).items():
        inputs[key] = PolicyFeature(FeatureType.VISUAL, (3, *image.shape[:2]))
    action = PolicyFeature(FeatureType.ACTION, episode.actions.shape[1:])
    return {"input_features": inputs, "output_features": {ACTION: action}}


def statistics_of(episodes: Sequence[Trajectory]) -> Stats:
    columns = {
        OBS_STATE: [episode.states[step] for episode in episodes for step in episode.pictured],
        ACTION: [episode.actions[step] for episode in episodes for step in episode.pictured],
    }
    stats = {}
    for key, column in columns.items():
        values = torch.from_numpy(np.stack(column))
        std = values.std(0, correction=int(len(values) > 1))
        stats[key] = {"mean": values.mean(0), "std": std.clamp_min(_SMALLEST_SPREAD * std.mean().item() or 1)}
    return stats
