"""Demonstrations in memory, from an env's scripted expert or from a dataset."""

import math
from collections.abc import Sequence
from contextlib import closing

from tqdm import tqdm

from flowrl.base.errors import require
from flowrl.config import build
from flowrl.data.demonstrations import Demonstration, demonstrations
from flowrl.data.recordings import open_dataset, read_episodes
from flowrl.simulation.probe import open_env
from flowrl.simulation.settings import EnvConfig


def stride_for(episodes: int) -> int:
    """Neighbouring frames are alike, so where there are many episodes, few of each are kept."""
    return min(5, math.ceil(episodes / 40))


def from_env(
    env: EnvConfig, env_seeds: Sequence[int], count: int, aim_error: float, stride: int | None
) -> list[Demonstration]:
    simulator, spec = open_env(build.env_factory(env))
    with closing(simulator):
        require(spec.instruction, "The env has no instruction. Set env.instruction.")
        stride = (stride or stride_for(count)) if spec.skips_drawing else 1
        shown = demonstrations(simulator.env, env_seeds, count, aim_error, stride)
        return list(tqdm(shown, "Demonstrating", count, mininterval=2))


def from_dataset(name: str, count: int | None, stride: int | None, side: int) -> list[Demonstration]:
    """Its first `count` episodes."""
    dataset = open_dataset(name, "dataset")
    count = count or dataset.num_episodes
    require(count <= dataset.num_episodes, f"{name} has only {dataset.num_episodes} episodes. Lower episodes.")
    episodes = read_episodes(dataset, range(count), stride or stride_for(count), side)
    return list(tqdm(episodes, "Reading", count, mininterval=2))
