"""The command `flowrl.demos`."""

import collections
import functools
import itertools
import logging
import re
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.utils.constants import ACTION, OBS_ENV_STATE, OBS_STATE, SUCCESS
from tqdm import tqdm

from flowrl.adapters.base import Adapter
from flowrl.adapters.stock import StockPolicy
from flowrl.base import seeds
from flowrl.base.errors import require
from flowrl.base.files import fresh_folder, require_empty, staged
from flowrl.config import build
from flowrl.config.commands import DemosConfig
from flowrl.data.trajectory import Trajectory
from flowrl.envs.demonstrations import demonstrations
from flowrl.envs.experts import Act, Expert, named_expert
from flowrl.rollout.actors import sample_normal
from flowrl.simulation.contract import EnvSpec
from flowrl.simulation.plugin import plugin_for
from flowrl.simulation.probe import open_env
from flowrl.simulation.simulator import as_vector, images_in

log = logging.getLogger("flowrl.demos")


def run(config: DemosConfig) -> Path:
    env_config = build.env_for(config.env, config.policy) if config.policy.path else config.env
    name = re.sub(r"[^\w.-]+", "_", plugin_for(env_config).name())
    root = Path(config.dir or f"datasets/{name}").expanduser()
    repo_id = config.repo_id or f"local/{name}"
    require_empty(root)
    simulator, spec = open_env(build.env_factory(env_config))
    with closing(simulator):
        for warning in spec.warnings:
            log.warning("Warning: %s", warning)
        require(spec.knows_success, "The env reports no success, so good episodes cannot be told. Set env.success.")
        require(spec.instruction, "The env has no instruction. Set env.instruction.")
        require(
            spec.privileged_size or not config.simulator_state,
            "The env offers no simulator state. Name its parts in env.privileged, or remove simulator_state.",
        )
        expert: Expert | None = named_expert(config.expert) if config.expert else None
        if config.policy.path:
            adapter = build.adapter(config.policy, spec)
            expert = functools.partial(_play, adapter, StockPolicy.of(adapter))
        env_seeds = seeds.DEMONSTRATION[config.seed :]
        shown = demonstrations(simulator.env, env_seeds, config.episodes, config.aim_error, expert=expert)
        first = next(shown)  # so that an expert that fails leaves no folder behind
        joints = simulator.attribute("joint_names")
        features = _features(spec, joints, "video" if config.videos else "image")
        if config.simulator_state:
            features[OBS_ENV_STATE] = {"dtype": "float32", "shape": (spec.privileged_size,), "names": None}
        robot = "so_follower" if joints else None
        with staged(fresh_folder(str(root), "datasets", name)) as partial:
            partial.rmdir()  # lerobot makes it
            dataset = LeRobotDataset.create(repo_id, round(spec.fps), features, partial, robot, config.videos)
            try:
                all_shown = tqdm(itertools.chain([first], shown), "Recording", config.episodes, unit="episode")
                successes = sum(_add(dataset, demonstration) for demonstration in all_shown)
            finally:
                dataset.finalize()
    print(f"Recorded {config.episodes} episodes, {successes} of them successful, as {repo_id} in {root}")
    require(
        successes or config.aim_error, f"The expert never succeeded, so {root} shows only failures. Check the task."
    )
    return root


def _play(adapter: Adapter, stock: StockPolicy, env: gymnasium.Env, rng: np.random.Generator) -> Act:
    planned: collections.deque[np.ndarray] = collections.deque()

    @torch.no_grad()
    def act(observation: dict[str, Any]) -> np.ndarray:
        if not planned:
            columns = images_in(observation) | {OBS_STATE: as_vector(observation["agent_pos"])}
            seen = {key: value[None].copy() for key, value in columns.items()}
            latent = sample_normal([rng], adapter.noise_shape).to(adapter.device)
            planned.extend(stock.act(seen, [env.get_wrapper_attr("task_description")], latent)[0])
        return planned.popleft()

    return act


def _add(dataset: LeRobotDataset, shown: Trajectory) -> bool:
    for step in range(len(shown)):
        frame: dict[str, Any] = {camera: images[0] for camera, images in shown.images([step]).items()}
        frame |= {OBS_STATE: shown.states[step], ACTION: shown.actions[step], "task": shown.instructions[step]}
        frame[SUCCESS] = np.array([shown.success and step == len(shown) - 1])
        if OBS_ENV_STATE in dataset.features and shown.simulator_states is not None:
            frame[OBS_ENV_STATE] = shown.simulator_states[step]
        dataset.add_frame(frame)
    dataset.save_episode()
    return bool(shown.success)


def _features(spec: EnvSpec, joints: tuple[str, ...] | None, image_type: str) -> dict[str, dict[str, Any]]:
    def numbers(kind: str, size: int) -> dict[str, Any]:
        return {"dtype": "float32", "shape": (size,), "names": list(joints or (f"{kind}_{n}" for n in range(size)))}

    flag: dict[str, Any] = {"dtype": "bool", "shape": (1,), "names": None}
    columns = {OBS_STATE: numbers("state", len(spec.first_state)), ACTION: numbers("command", len(spec.action_low))}
    axes = ["height", "width", "channels"]
    cameras = {key: {"dtype": image_type, "shape": shape, "names": axes} for key, shape in spec.cameras.items()}
    return columns | {SUCCESS: flag} | cameras
