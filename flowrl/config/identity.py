"""What has to stay the same for a run to resume."""

import hashlib
from dataclasses import asdict
from typing import Any

import torch

from flowrl.adapters.base import Adapter
from flowrl.base.settings import Mark, marked
from flowrl.config.schema import DEFINING_GROUPS, TrainingConfig
from flowrl.data.dataset import Dataset
from flowrl.rewards.models.choices import model_identity
from flowrl.rewards.settings import LearnedReward
from flowrl.simulation.env_files import by_content, env_fingerprint
from flowrl.simulation.plugin import plugin_for
from flowrl.training.run_folder import Identity

STARTING_POLICY = "the starting policy's fingerprint"


def essentials(settings: Any) -> dict[str, Any]:
    """A group's settings, without those that say only where and how fast it runs."""
    free = marked(settings, Mark.FREE | Mark.PATH)
    return {key: value for key, value in asdict(settings).items() if key not in free}


def identity_of(config: TrainingConfig, adapter: Adapter) -> Identity:
    facts: dict[str, Any] = {STARTING_POLICY: policy_fingerprint(adapter), "seed": config.seed}
    for group in DEFINING_GROUPS:
        facts |= {f"{group}.{key}": value for key, value in essentials(getattr(config, group)).items()}
    for key, content in essentials(by_content(config.env)).items():
        if content != facts[f"env.{key}"]:
            del facts[f"env.{key}"]
            facts[f"the content of env.{key}"] = content
    facts |= {f"the content of {name}": dataset.fingerprint for name, dataset in _datasets(config).items()}
    if isinstance(config.reward, LearnedReward):
        model = model_identity(config.reward)
        facts["the reward model's fingerprint"] = model["fingerprint"]
        facts["the fingerprint of its other files"] = model.get("other_files")
    return Identity(facts, env_fingerprint(config.env))


def policy_fingerprint(adapter: Adapter) -> str:
    digest = hashlib.sha256()
    columns = adapter.checkpoint.processors.stats.items()
    stats = {f"{key}.{name}": value for key, column in columns for name, value in column.items()}
    for _, tensor in sorted((adapter.checkpoint.stored | stats).items()):
        digest.update(tensor.flatten().contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:16]


def _datasets(config: TrainingConfig) -> dict[str, Dataset]:
    algo = asdict(config.algo)
    named = {"demos.dataset": config.demos.dataset, "algo.demonstrations": algo.get("demonstrations")}
    named |= {f"algo.attempts[{number}]": name for number, name in enumerate(algo.get("attempts", ()))}
    datasets = {setting: Dataset(name, setting) for setting, name in named.items() if name}
    source = plugin_for(config.env).demonstrations() if algo.get("recordings_share") else None
    if source and (recordings := source.dataset()):
        datasets["the twin's dataset"] = recordings
    return datasets
