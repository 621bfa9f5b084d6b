"""Behaviour cloning with SmolVLA's flow-matching loss, on demonstrations held in memory."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from lerobot.utils.constants import ACTION, OBS_IMAGES, OBS_STATE
from torch import Tensor
from tqdm import trange

from flowrl.adapters.prefix import Prefix
from flowrl.adapters.smolvla_fused import FusedVelocity, encode
from flowrl.algorithms.muon import Muon, is_hidden_matrix
from flowrl.demonstrations import Demonstration


class Frames:
    """Every recorded observation, with the chunk of actions that follows it. The last action repeats past the end."""

    def __init__(self, demonstrations: Sequence[Demonstration], chunk: int) -> None:
        self._frames = [(demo, step) for demo in demonstrations for step in demo.observations]
        self._ahead = np.arange(chunk)

    def __len__(self) -> int:
        return len(self._frames)

    def batch(self, rows: Tensor) -> dict[str, Any]:
        frames = [self._frames[row] for row in rows.tolist()]
        seen = [demo.observations[step] for demo, step in frames]
        batch = {
            f"{OBS_IMAGES}.{camera}": _stack([each["pixels"][camera] for each in seen]).permute(0, 3, 1, 2) / 255
            for camera in seen[0]["pixels"]
        }
        return batch | {
            OBS_STATE: _stack([each["agent_pos"] for each in seen]),
            ACTION: _stack([demo.actions.take(step + self._ahead, axis=0, mode="clip") for demo, step in frames]),
            "task": [demo.instruction for demo, _ in frames],
        }

    def stats(self) -> dict[str, dict[str, Tensor]]:
        columns = {
            OBS_STATE: _stack([demo.observations[step]["agent_pos"] for demo, step in self._frames]),
            ACTION: _stack([demo.actions[step] for demo, step in self._frames]),
        }
        return {key: {"mean": values.mean(0), "std": values.std(0)} for key, values in columns.items()}


def clone_whole_network(policy: Any, preprocess: Callable, frames: Frames, steps: int) -> None:
    def examples(rows: Tensor) -> tuple[Prefix, Tensor]:
        batch = preprocess(frames.batch(rows))
        return encode(policy, batch), policy.prepare_action(batch)

    policy.requires_grad_(True)
    _fit(policy, examples, len(frames), steps, draws=3, description="whole network")


def clone_expert(policy: Any, preprocess: Callable, frames: Frames, steps: int) -> None:
    """The backbone is frozen, so every frame is encoded once."""
    with torch.no_grad():
        batches = (preprocess(frames.batch(rows)) for rows in torch.arange(len(frames)).split(64))
        prefixes, chunks = zip(*((encode(policy, each), policy.prepare_action(each)) for each in batches), strict=True)
    prefix, actions = Prefix.concat(prefixes), torch.cat(chunks)
    _fit(policy, lambda rows: (prefix[rows], actions[rows]), len(frames), steps, draws=2, description="expert")


def _fit(
    policy: Any,
    examples: Callable[[Tensor], tuple[Prefix, Tensor]],
    size: int,
    steps: int,
    draws: int,
    description: str,
) -> None:
    """Each observation serves several draws of noise and time, which is cheaper than encoding more of them."""
    trained = {name: weight for name, weight in policy.named_parameters() if weight.requires_grad}
    hidden = {name for name, weight in trained.items() if is_hidden_matrix(name, weight)}
    optimizers = [
        Muon([trained[name] for name in sorted(hidden)], lr=3e-3),
        torch.optim.Adam([w for name, w in trained.items() if name not in hidden], 1.5e-3, (0.9, 0.98), fused=True),
    ]
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(each, lambda step: min((step + 1) / 50, 1, 1.25 * (1 - step / steps)))
        for each in optimizers
    ]
    real = policy.config.action_feature.shape[0]
    average = None
    for _ in (bar := trange(steps, desc=f"Cloning the {description}", mininterval=2)):
        prefix, actions = examples(torch.randint(size, (32,)))
        actions = actions[:, None].expand(-1, draws, -1, -1)
        noise = torch.randn_like(actions)
        t = policy.model.sample_time(len(actions) * draws, "cpu").view(-1, draws)
        velocity = FusedVelocity(policy.model, prefix, actions.shape[2])(actions.lerp(noise, t[..., None, None]), t)
        loss = (velocity - (noise - actions))[..., :real].square().mean()
        policy.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained.values(), 1.0)
        for optimizer, schedule in zip(optimizers, schedules, strict=True):
            optimizer.step()
            schedule.step()
        average = loss.item() if average is None else 0.98 * average + 0.02 * loss.item()
        bar.set_postfix(loss=f"{average:.4f}", refresh=False)


def _stack(arrays: list[np.ndarray]) -> Tensor:
    return torch.from_numpy(np.stack(arrays))
