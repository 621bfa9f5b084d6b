"""What has to stay the same for a run to resume."""

import hashlib
from dataclasses import asdict
from typing import Any

import torch

from flowrl.adapters.base import Adapter
from flowrl.config.schema import TrainingConfig
from flowrl.data.dataset import Dataset
from flowrl.envs import is_task_file
from flowrl.rewards.models.choices import model_identity
from flowrl.rewards.settings import LearnedReward
from flowrl.simulation.env_files import by_content, env_fingerprint
from flowrl.simulation.settings import SO101Config
from flowrl.training.run_folder import Identity

# Settings that may differ when a run resumes. A path may too, because what it holds is compared instead.
_FREE = {
    "policy": {"path", "revision", "device", "backbone_dtype", "threads", "allow_small_images", "stats", "cuda_graphs"},
    "env": {"batch", "workers", "timeout", "max_restarts"},
    "demos": {"dataset"},
    "algo": {"demonstrations"},
    "reward": {"path", "device", "batch_size", "trust_remote_code"},
}


def essentials(group: str, settings: Any) -> dict[str, Any]:
    """A group's settings, without those that say only where and how fast it runs."""
    return {key: value for key, value in asdict(settings).items() if key not in _FREE.get(group, ())}


def identity_of(config: TrainingConfig, adapter: Adapter) -> Identity:
    facts: dict[str, Any] = {"the starting policy's fingerprint": _fingerprint(adapter), "seed": config.seed}
    for group in ("policy", "env", "noise", "algo", "reward", "demos"):
        facts |= {f"{group}.{key}": value for key, value in essentials(group, getattr(config, group)).items()}

    older = {}
    for key, content in essentials("env", by_content(config.env)).items():
        if content != facts[f"env.{key}"]:
            older[f"env.{key}"] = facts.pop(f"env.{key}")
            facts[f"the content of env.{key}"] = content
    if isinstance(config.env, SO101Config) and is_task_file(config.env.task):
        from flowrl.envs.so101.task_file import read_task  # which imports MuJoCo

        task = read_task(config.env.task).model_dump_json(exclude_unset=True)
        older["env.task"] = f"a file with the fingerprint {hashlib.sha256(task.encode()).hexdigest()[:16]}"

    facts |= {f"the content of {setting}": Dataset(name, setting).fingerprint for setting, name in _datasets(config)}
    if isinstance(config.reward, LearnedReward):
        model = model_identity(config.reward)
        facts["the reward model's fingerprint"] = model["fingerprint"]
        facts["the fingerprint of its other files"] = model.get("other_files")
    return Identity(facts, older, env_fingerprint(config.env))


def _fingerprint(adapter: Adapter) -> str:
    digest = hashlib.sha256()
    columns = adapter.checkpoint.processors.stats.items()
    stats = {f"{key}.{name}": value for key, column in columns for name, value in column.items()}
    for _, tensor in sorted((adapter.checkpoint.stored | stats).items()):
        digest.update(tensor.flatten().contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:16]


def _datasets(config: TrainingConfig) -> list[tuple[str, str]]:
    algo = asdict(config.algo)
    named = {"demos.dataset": config.demos.dataset, "algo.demonstrations": algo.get("demonstrations")}
    if isinstance(config.env, SO101Config) and config.env.replays and algo.get("recordings_share"):
        from flowrl.envs.so101.replays import read_replays

        named["the twin's dataset"] = read_replays(config.env.replays).dataset
    return [(setting, name) for setting, name in named.items() if name]
