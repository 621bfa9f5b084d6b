"""The teacher reads simulator state. It is a behaviour-cloned base, plus a residual that PPO trains."""

import functools
import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from flowrl.algorithms.coach.tuning import CLONING, NETWORK
from flowrl.policy.noise.base import cosine_basis
from flowrl.rollout.actors import Observations
from flowrl.simulation.contract import STATE


@dataclass(frozen=True)
class Examples:
    """To clone a teacher from."""

    inputs: Tensor  # (examples, size), as `join_inputs` makes them
    chunks: Tensor  # (examples, N, A), normalised
    weights: Tensor  # each one's relative chance of being sampled
    steps: int  # of the optimiser


def teacher_inputs(observations: Observations) -> np.ndarray:
    return join_inputs(observations.seen[STATE], observations.privileged, observations.instructions)


def join_inputs(states: np.ndarray, simulator_states: np.ndarray, instructions: Sequence[str]) -> np.ndarray:
    """The robot's state, the simulator's, and a code for the instruction. Like the policy, it is not told the time."""
    return np.hstack([states, simulator_states, np.stack([_code(instruction) for instruction in instructions])])


def unpadded_size(inputs: Tensor) -> int:
    """Without the zeros with which a suite makes every task's simulator state as long as the others."""
    is_used = inputs[:, : -NETWORK.instruction_code].any(0)
    return len(np.trim_zeros(is_used.numpy(), "b")) + NETWORK.instruction_code


@functools.cache
def _code(instruction: str) -> np.ndarray:
    return np.random.default_rng(zlib.crc32(instruction.encode())).standard_normal(NETWORK.instruction_code, np.float32)


class Teacher(nn.Module):
    """On the CPU. Chunks (B, N, A) are normalised as the policy's are; residuals (B, M * A) are in sigmas."""

    mean: Tensor
    std: Tensor
    hold: Tensor
    shapes: Tensor
    sigma: Tensor

    def __init__(
        self, inputs: int, state_size: int, positions: int, joints: int, sign_actions: Sequence[int] = ()
    ) -> None:
        super().__init__()
        self._chunk_shape = (positions, joints)
        self._is_sign = torch.tensor([joint in sign_actions for joint in range(joints)])
        modes = min(NETWORK.modes, positions)
        self.base = _mlp(inputs, NETWORK.base_width, positions * joints)
        self.residual = _mlp(inputs, NETWORK.width, modes * joints)
        self.critic = _mlp(inputs + 1, NETWORK.width, 1)
        for weight in self.residual[-1].parameters():
            nn.init.zeros_(weight)
        # A residual that began at full size would be a step in the commands at the start of every chunk.
        ramp = (torch.arange(1, positions + 1) / math.ceil(positions / 2)).clamp_max(1)
        self.register_buffer("shapes", cosine_basis(modes, positions) * math.sqrt(positions) * ramp)
        self.register_buffer("sigma", torch.tensor(0.0))
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("std", torch.ones(inputs))
        self.register_buffer("hold", torch.zeros(state_size, joints))

    def standardise(self, inputs: Tensor) -> Tensor:
        return (self._unpadded(inputs) - self.mean) / self.std

    def _unpadded(self, inputs: Tensor) -> Tensor:
        if inputs.shape[1] == len(self.mean):
            return inputs
        return torch.hstack(
            [inputs[:, : len(self.mean) - NETWORK.instruction_code], inputs[:, -NETWORK.instruction_code :]]
        )

    def forward(self, inputs: Tensor, residual: Tensor | None = None) -> Tensor:
        residual = self.best_residual(inputs) if residual is None else residual
        sigmas = torch.where(self._is_sign, NETWORK.sign_sigma, self.sigma)
        return self.base_chunk(inputs) + sigmas * (self.shapes.T @ residual.unflatten(1, (len(self.shapes), -1)))

    def base_chunk(self, inputs: Tensor) -> Tensor:
        standing_still = self.standardise(inputs)[:, : len(self.hold)] @ self.hold
        return standing_still[:, None] + self.base(self._bounded(inputs)).unflatten(1, self._chunk_shape) / 2

    def best_residual(self, inputs: Tensor) -> Tensor:
        return self.residual(self._bounded(inputs))

    def log_prob(self, inputs: Tensor, residual: Tensor) -> Tensor:
        return noise_log_prob(residual - self.best_residual(inputs))

    def value_logit(self, inputs: Tensor, time_used: Tensor) -> Tensor:
        return self.critic(torch.cat([self._bounded(inputs), 4 * time_used - 2], dim=1))[:, 0]

    def _bounded(self, inputs: Tensor) -> Tensor:
        return self.standardise(inputs).clamp(-NETWORK.largest_input, NETWORK.largest_input)

    def clone(self, examples: Examples, rng: np.random.Generator) -> None:
        """Fit the base, and the scaling of the inputs."""
        inputs = self._unpadded(examples.inputs)
        chunks = examples.chunks
        steps = examples.steps
        state_size = len(self.hold)
        self.mean.copy_(inputs.mean(0))
        spread = inputs.std(0, correction=0)
        varying = spread[spread > 1e-6 * spread.max()]
        self.std.copy_(spread.clamp_min(NETWORK.smallest_spread * varying.median() if len(varying) else 1))
        # Where actions are positions, a chunk begins where the joints are. Where they are steps, this comes out near 0.
        state = self.standardise(inputs)[:, :state_size]
        first_actions = chunks[:, 0]
        self.hold.copy_(torch.linalg.solve(state.T @ state + torch.eye(state_size), state.T @ first_actions))
        if self._is_sign.any():  # LIBERO's hand hardly turns in demonstrations, and this term would magnify any turn
            self.hold.zero_()
        last_layer = self.base[-1]
        assert isinstance(last_layer, nn.Linear)
        last_layer.bias.data.copy_(2 * chunks.mean(0).flatten())

        chances = examples.weights.double().numpy()
        optimiser = torch.optim.AdamW(self.base.parameters(), fused=True)
        for step, rows in enumerate(rng.choice(len(inputs), (steps, CLONING.batch), p=chances / chances.sum())):
            optimiser.param_groups[0]["lr"] = CLONING.lr * (1 - step / steps)
            optimiser.zero_grad()
            F.smooth_l1_loss(self.base_chunk(inputs[rows]), chunks[rows], beta=0.1).backward()
            optimiser.step()


def noise_log_prob(noise: Tensor) -> Tensor:
    """Of standard normal rows, without the constant."""
    return -noise.square().sum(1) / 2


def _mlp(inputs: int, width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, outputs)
    )
