"""Small real policies that fit the toy env, and their actions by flowrl and by stock lerobot."""

import numpy as np
import torch
from lerobot.configs import PreTrainedConfig
from lerobot.policies.factory import get_policy_class, make_pre_post_processors

from flowrl.adapters.loading import load_adapter
from flowrl.adapters.settings import PolicyConfig
from flowrl.config import build
from flowrl.policy.noise.settings import SmoothConfig
from flowrl.starter.model import small_smolvla, write_backbone
from support.toy import INSTRUCTIONS


def unit_stats(state=3, action=2):

    def column(size):
        return {
            "mean": torch.full((size,), 0.1),
            "std": torch.full((size,), 1.1),
            "q01": -torch.ones(size),
            "q99": torch.ones(size),
        }

    return {"observation.state": column(state), "action": column(action)}


def save_smolvla(folder, dtype="float32", cameras=("top",), sizes=(3, 2), stats=None, edit=None, **options):
    """An untrained SmolVLA, saved by lerobot's own methods, with its backbone folder beside it."""

    torch.manual_seed(0)
    backbone = folder.with_name(f"{folder.name}_vlm")
    write_backbone(backbone, dtype)
    defaults = {"chunk_size": 6, "n_action_steps": 4, "num_steps": 3, "max_action_dim": 16, "max_state_dim": 16}
    policy = small_smolvla(backbone, cameras, *sizes, **defaults | options)
    pre, post = make_pre_post_processors(policy.config, dataset_stats=unit_stats(*sizes) if stats is None else stats)
    if edit:
        edit(policy, pre, post)
    for part in (policy, pre, post):
        part.save_pretrained(folder)
    return folder


def load(path, env_cameras=None, **options):

    return load_adapter(PolicyConfig(path=path and str(path), **{"device": "cpu"} | options), env_cameras)


def flow(adapter, noise=None):

    return build.flow(adapter, noise or SmoothConfig())


def observations(adapter, count=3):
    """Random observations under the adapter's own keys, and instructions of different lengths."""
    rng, seen = np.random.default_rng(0), {}
    for key, feature in adapter.config.input_features.items():
        if len(feature.shape) == 1:
            seen[key] = rng.uniform(0.1, 0.9, (count, *feature.shape)).astype(np.float32)
        elif "empty_camera" not in key:
            seen[key] = rng.integers(0, 256, (count, *feature.shape[1:], 3), np.uint8)
    return seen, [INSTRUCTIONS[n % 3] for n in range(count)]


def latent(adapter, count=3):

    return torch.randn(count, *adapter.noise_shape, generator=torch.Generator().manual_seed(1))


def flowrl_actions(adapter, seen=None):
    """The noise-free chunk in env units."""
    seen = seen or observations(adapter)
    start = latent(adapter, len(seen[1]))[:, : adapter.length].to(adapter.device)
    chunk, _ = flow(adapter).sample(adapter.encode(adapter.preprocess(*seen)), start)
    return adapter.postprocess(chunk)


def stock_actions(folder, adapter, seen=None):
    """The same chunk from a checkpoint that only lerobot has touched."""

    policy = get_policy_class(PreTrainedConfig.from_pretrained(folder).type).from_pretrained(folder, strict=True)
    pre, post = make_pre_post_processors(policy.config, folder)
    arrays, instructions = seen or observations(adapter)
    batch = {key: torch.from_numpy(value.copy()) for key, value in arrays.items()}
    batch = {key: value.permute(0, 3, 1, 2) / 255 if value.ndim == 4 else value for key, value in batch.items()}
    chunk = policy.predict_action_chunk(pre(batch | {"task": instructions}), noise=latent(adapter, len(instructions)))
    return post(chunk[:, : adapter.executed]).numpy()
