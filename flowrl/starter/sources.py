"""Demonstrations in memory, from an env's scripted expert or from a dataset."""

import logging
import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from tqdm import tqdm

from flowrl.base.errors import first_few, require
from flowrl.checkpoints.dataset import TrainingData
from flowrl.config import build
from flowrl.data.agreement import fit_to_env, profile_of
from flowrl.data.episodes import check_episodes
from flowrl.data.recordings import loaded, no_success, open_dataset, read_trajectories
from flowrl.data.trajectory import Trajectory
from flowrl.envs.demonstrations import demonstrations
from flowrl.envs.so101.units import JOINTS
from flowrl.simulation.probe import open_env
from flowrl.simulation.settings import EnvConfig

log = logging.getLogger(__name__)


def stride_for(episodes: int) -> int:
    """Neighbouring frames are alike, so where there are many episodes, few of each are kept."""
    return min(5, math.ceil(episodes / 40))


def from_env(
    env: EnvConfig, env_seeds: Sequence[int], count: int, aim_error: float, stride: int | None
) -> list[Trajectory]:
    simulator, spec = open_env(build.env_factory(env))
    with closing(simulator):
        require(spec.instruction, "The env has no instruction. Set env.instruction.")
        stride = (stride or stride_for(count)) if spec.skips_rendering else 1
        shown = demonstrations(simulator.env, env_seeds, count, aim_error, stride)
        return list(tqdm(shown, "Demonstrating", count, mininterval=2))


def from_dataset(
    name: str, count: int | None, stride: int | None, side: int, env: EnvConfig | None = None
) -> tuple[list[Trajectory], TrainingData]:
    """Its first `count` episodes. With an `env`, they have to agree with that, and are given its units and rate."""
    dataset = open_dataset(name, "dataset")
    logs = read_trajectories(dataset, list(dataset.cameras), JOINTS, side)
    require((count or 0) <= len(logs), f"{name} has only {len(logs)} episodes. Lower episodes.")
    logs = logs[:count]
    failed = [str(each.episode) for each in logs if not each.success]
    require(len(failed) < len(logs), no_success(dataset.title, logs))
    if failed:
        message = "Warning: %d of the %d episodes fail, by next.success, and are cloned too: %s."
        log.warning(message, len(failed), len(logs), first_few(failed, 10))
    fps = dataset.fps
    check_episodes(dataset.title, logs)
    if env:
        simulator, spec = open_env(build.env_factory(env))
        simulator.close()
        logs = fit_to_env(dataset, logs, spec, stats={})
        fps = spec.fps if spec.units else fps
    require(
        all(all(each.instructions) for each in logs), f"{name} has lost its instructions. Restore its meta/tasks file."
    )
    read = loaded(logs, stride or stride_for(len(logs)))
    shown = [each.at_rate(fps / dataset.fps) for each in tqdm(read, "Reading", len(logs), mininterval=2)]
    require(shown, f"No episode of {name} could be read. Copy it again.")
    sizes = tuple(images.shape[1:3] for images in shown[0].images([0]).values())
    return shown, replace(profile_of(dataset, logs, JOINTS), fps=fps, image_sizes=sizes)
