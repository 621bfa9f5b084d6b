"""`python -m flowrl.demos`: record a scripted expert, a function or a checkpoint's successes as a `LeRobotDataset`."""

if __name__ == "__main__":
    from flowrl.base import quick

    quick.answer("demos")

import collections
import functools
import itertools
import logging
import re
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.utils.constants import ACTION, OBS_ENV_STATE, OBS_STATE, SUCCESS
from omegaconf import MISSING
from tqdm import tqdm

from flowrl.adapters.base import Adapter
from flowrl.adapters.loading import PolicyConfig
from flowrl.adapters.stock import StockPolicy
from flowrl.base import seeds
from flowrl.base.errors import require, require_within
from flowrl.config import build, cli
from flowrl.data.demonstrations import Demonstration, demonstrations
from flowrl.envs import is_task_file
from flowrl.envs.experts import Act, Expert, named_expert
from flowrl.rollout.actors import draw_normal
from flowrl.simulation.contract import EnvSpec
from flowrl.simulation.probe import open_env
from flowrl.simulation.settings import EnvConfig
from flowrl.simulation.simulator import as_vector, images_in

log = logging.getLogger("flowrl.demos")


@dataclass
class DemosConfig:
    env: EnvConfig = MISSING
    episodes: int = 50
    seed: int = 0  # the first of the starts that are reserved for demonstrations
    aim_error: float = 0.0  # for the so101 envs: a std in metres. With it, some episodes fail, and they are kept.
    dir: str | None = None  # unset: datasets/TASK
    repo_id: str | None = None  # unset: local/TASK
    videos: bool = False  # store the cameras as video, which is smaller but lossy
    expert: str | None = None  # module:name of your own; unset: the simulator's
    policy: PolicyConfig = field(default_factory=PolicyConfig)  # with a path, this checkpoint is the expert
    simulator_state: bool = False  # also record that, so that the dataset can serve as algo.demonstrations

    def __post_init__(self) -> None:
        require_within("", self, episodes=(1, 100_000), seed=(0, 1_000_000), aim_error=(0, 0.1))
        chosen = [self.aim_error, self.expert, self.policy.path]
        require(sum(map(bool, chosen)) <= 1, "aim_error, expert and policy.path each choose the expert. Set only one.")
        require(self.policy.path or self.policy == PolicyConfig(), "The policy settings need a policy.path.")


def record(config: DemosConfig) -> Path:
    env_config = build.env_for(config.env, config.policy) if config.policy.path else config.env
    name = re.sub(
        r"[^\w.-]+", "_", next(filter(None, (getattr(env_config, key, "") for key in ("task", "type", "id"))))
    )
    name = Path(task).stem if is_task_file(task := getattr(env_config, "task", "")) else name
    name = "so101_suite" if getattr(env_config, "tasks", None) else name
    root = Path(config.dir or f"datasets/{name}").expanduser()
    repo_id = config.repo_id or f"local/{name}"
    require(not root.exists(), f"{root} exists. Choose another dir.")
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
        dataset = LeRobotDataset.create(repo_id, round(spec.fps), features, root, robot, config.videos)
        try:
            all_shown = tqdm(itertools.chain([first], shown), "Recording", config.episodes, unit="episode")
            successes = sum(_add(dataset, demonstration) for demonstration in all_shown)
        finally:
            dataset.finalize()  # without it, the episodes that were saved cannot be read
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
            seen = {key: value[None] for key, value in _columns(observation).items()}
            latent = draw_normal([rng], adapter.noise_shape).to(adapter.device)
            planned.extend(stock.act(seen, [env.get_wrapper_attr("task_description")], latent)[0])
        return planned.popleft()

    return act


def _columns(observation: dict[str, Any]) -> dict[str, np.ndarray]:
    return {key: image.copy() for key, image in images_in(observation).items()} | {
        OBS_STATE: as_vector(observation["agent_pos"])
    }


def _add(dataset: LeRobotDataset, shown: Demonstration) -> bool:
    for step, observation in shown.observations.items():
        succeeds = np.array([shown.success and step == len(shown.actions) - 1])
        rest = {ACTION: shown.actions[step], SUCCESS: succeeds, "task": shown.instruction}
        if OBS_ENV_STATE in dataset.features:
            rest[OBS_ENV_STATE] = shown.simulator_states[step]
        dataset.add_frame(_columns(observation) | rest)
    dataset.save_episode()
    return shown.success


def _features(spec: EnvSpec, joints: tuple[str, ...] | None, image_type: str) -> dict[str, dict[str, Any]]:
    def numbers(kind: str, size: int) -> dict[str, Any]:
        return {"dtype": "float32", "shape": (size,), "names": list(joints or (f"{kind}_{n}" for n in range(size)))}

    flag: dict[str, Any] = {"dtype": "bool", "shape": (1,), "names": None}
    columns = {OBS_STATE: numbers("state", len(spec.first_state)), ACTION: numbers("command", len(spec.action_low))}
    axes = ["height", "width", "channels"]
    cameras = {key: {"dtype": image_type, "shape": shape, "names": axes} for key, shape in spec.cameras.items()}
    return columns | {SUCCESS: flag} | cameras


if __name__ == "__main__":
    cli.run("demos", DemosConfig, record)
