"""Behaviour cloning with SmolVLA's flow-matching loss, on demonstrations held in memory."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.utils.constants import ACTION, OBS_STATE
from torch import Tensor
from tqdm import tqdm

from flowrl.adapters.prefix import Prefix
from flowrl.adapters.smolvla.fused import FusedVelocity, encode
from flowrl.algorithms.optimisers.muon import Muon, is_hidden_matrix
from flowrl.base.devices import has_fast_bf16
from flowrl.data.demonstrations import Demonstration
from flowrl.simulation.simulator import as_vector, images_in
from flowrl.starter.workshop import Workshop

_BATCH = 32  # observations
_SAVE_EVERY = 50  # steps
_WHOLE_CHUNK_EVERY = 8  # steps, in a frugal course
_SMALLEST_SPREAD = 0.02  # as a share of the other columns': one that never varies could not be normalised


@dataclass(frozen=True)
class Course:
    steps: int
    lr: float = 3e-3
    frugal: bool = False
    """For a large expert on a CPU: compute in bf16 where that is faster, draw the noise once for each observation,
    and in most steps learn only the positions that will be executed."""

    @property
    def dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.frugal and has_fast_bf16(torch.device("cpu")) else torch.float32

    def batch_shape(self, step: int, config: Any) -> tuple[int, int]:
        """How many observations, and how many positions of their chunks."""
        if not self.frugal:
            return _BATCH, config.chunk_size
        if step % _WHOLE_CHUNK_EVERY:
            return _BATCH, config.n_action_steps
        return math.ceil(_BATCH * config.n_action_steps / config.chunk_size), config.chunk_size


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
        images = [images_in(observation) for observation in seen]
        batch = {key: _stack([each[key] for each in images]).permute(0, 3, 1, 2) / 255 for key in images[0]}
        return batch | {
            OBS_STATE: _stack([as_vector(observation["agent_pos"]) for observation in seen]),
            ACTION: _stack([demo.actions.take(step + self._ahead, axis=0, mode="clip") for demo, step in frames]),
            "task": [demo.instruction for demo, _ in frames],
        }

    def stats(self) -> dict[str, dict[str, Tensor]]:
        columns = {
            OBS_STATE: _stack([as_vector(demo.observations[step]["agent_pos"]) for demo, step in self._frames]),
            ACTION: _stack([demo.actions[step] for demo, step in self._frames]),
        }
        spreads = {key: values.std(0, correction=int(len(values) > 1)) for key, values in columns.items()}
        return {
            key: {"mean": columns[key].mean(0), "std": std.clamp_min(_SMALLEST_SPREAD * std.mean().item() or 1)}
            for key, std in spreads.items()
        }

    def features(self) -> dict[str, dict[str, PolicyFeature]]:
        """As a policy's config declares them."""
        shapes = {key: tuple(value.shape[1:]) for key, value in self.batch(torch.tensor([0])).items() if key != "task"}
        action, state = PolicyFeature(FeatureType.ACTION, shapes.pop(ACTION)[1:]), shapes.pop(OBS_STATE)
        cameras = {key: PolicyFeature(FeatureType.VISUAL, shape) for key, shape in shapes.items()}
        inputs = {OBS_STATE: PolicyFeature(FeatureType.STATE, state)} | cameras
        return {"input_features": inputs, "output_features": {ACTION: action}}


def clone_whole_network(policy: Any, preprocess: Callable, frames: Frames, course: Course, workshop: Workshop) -> None:
    def examples(rows: Tensor) -> tuple[Prefix, Tensor]:
        batch = preprocess(frames.batch(rows))
        return encode(policy, batch), policy.prepare_action(batch)

    policy.requires_grad_(True)
    _fit(policy, examples, len(frames), course, 3, "whole network", workshop)


def clone_expert(policy: Any, preprocess: Callable, frames: Frames, course: Course, workshop: Workshop) -> None:
    """The backbone is frozen, so every frame is encoded once."""

    @torch.no_grad()
    def encoded(rows: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        batch = preprocess(frames.batch(rows))
        return encode(policy, batch).tensors(), policy.prepare_action(batch)

    policy.model.vlm_with_expert.vlm.to(course.dtype)
    batches = tqdm(torch.arange(len(frames)).split(64), desc="Encoding", mininterval=2)
    blocks = [workshop.once(f"looks {n}", functools.partial(encoded, rows)) for n, rows in enumerate(batches)]
    prefix = Prefix.concat([Prefix(**tensors) for tensors, _ in blocks])
    actions = torch.cat([chunks for _, chunks in blocks])
    _fit(policy, lambda rows: (prefix[rows], actions[rows]), len(frames), course, 2, "expert", workshop)


def _fit(
    policy: Any,
    examples: Callable[[Tensor], tuple[Prefix, Tensor]],
    size: int,
    course: Course,
    draws: int,
    stage: str,
    workshop: Workshop,
) -> None:
    """Each observation serves several draws of noise and time, which is cheaper than encoding more of them."""
    steps, draws = course.steps, 1 if course.frugal else draws
    trained = {name: weight for name, weight in policy.named_parameters() if weight.requires_grad}
    hidden = {name for name, weight in trained.items() if is_hidden_matrix(name, weight)}
    optimizers = [
        Muon([trained[name] for name in sorted(hidden)], lr=course.lr),
        torch.optim.Adam(
            [w for name, w in trained.items() if name not in hidden], course.lr / 2, (0.9, 0.98), fused=True
        ),
    ]
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / 50, 1, 1.25 * (1 - step / steps)))
        for optimizer in optimizers
    ]
    stateful: list[Any] = [*optimizers, *schedules]
    if saved := workshop.load(stage):
        policy.load_state_dict(saved["weights"], strict=False)
        torch.set_rng_state(saved["generator"])
        for part, state in zip(stateful, saved["parts"], strict=True):
            part.load_state_dict(state)
    real, first = policy.config.action_feature.shape[0], schedules[0].last_epoch
    bar = tqdm(range(first + 1, steps + 1), f"Cloning the {stage}", steps, initial=first, mininterval=2)
    for step in bar:
        count, length = course.batch_shape(step, policy.config)
        prefix, actions = examples(torch.randint(size, (count,)))
        actions = actions[:, None, :length].expand(-1, draws, -1, -1)
        noise = torch.randn_like(actions)
        t = policy.model.sample_time(len(actions) * draws, "cpu").view(-1, draws)
        velocity = FusedVelocity(policy.model, prefix, length, course.dtype)(actions.lerp(noise, t[..., None, None]), t)
        loss = (velocity - (noise - actions))[..., :real].square().mean()
        policy.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained.values(), 1.0)
        for optimizer, schedule in zip(optimizers, schedules, strict=True):
            optimizer.step()
            schedule.step()
        bar.set_postfix(loss=f"{loss.item():.4f}", refresh=False)
        if step % _SAVE_EVERY == 0 or step == steps:
            parts = [part.state_dict() for part in stateful]
            workshop.save(stage, {"weights": trained, "generator": torch.get_rng_state(), "parts": parts})


def _stack(arrays: list[np.ndarray]) -> Tensor:
    return torch.from_numpy(np.stack(arrays))
