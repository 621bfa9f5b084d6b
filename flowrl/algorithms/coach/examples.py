"""What a teacher is cloned from: the policy's own play, or demonstrations."""

from dataclasses import replace

import torch

from flowrl.adapters.base import Adapter
from flowrl.algorithms.coach.teacher import Examples, join_inputs
from flowrl.algorithms.coach.tuning import CLONING
from flowrl.algorithms.distillation.dataset import AggregatedDataset, Decisions
from flowrl.base.distributed import World
from flowrl.data.trajectory import Trajectory
from flowrl.policy.flow import FlowRL

_BATCH = 32  # observations that are denoised at once


def of_the_policy(decisions: Decisions) -> Examples:
    steps = min(CLONING.policy_steps, CLONING.steps_per_decision * len(decisions))
    return Examples(decisions.observed, decisions.chunk, 1 + (CLONING.success_weight - 1) * decisions.reward, steps)


@torch.no_grad()
def without_noise(decisions: Decisions, dataset: AggregatedDataset, policy: FlowRL, world: World) -> Decisions:
    """With the chunk that the policy chooses from zero noise, in place of the one that it played.

    A clone of so few decisions would learn their noise by heart. It then succeeds less, and is harder to copy.
    """
    chunks = torch.zeros_like(decisions.chunk)
    held = dataset.held_here(decisions.row).nonzero()[:, 0]
    for some in held.split(_BATCH) if len(held) else ():
        latent = torch.zeros(len(some), *policy.latent_shape, device=policy.adapter.device)
        chunks[some] = policy.sample_eagerly(dataset.prefixes(decisions.row[some]), latent)[0].cpu()
    return replace(decisions, chunk=world.sum(chunks))


@torch.no_grad()
def of_demonstrations(trajectories: list[Trajectory], adapter: Adapter) -> Examples:
    inputs = []
    chunks = []
    for each in trajectories:
        assert each.simulator_states is not None
        chunks.append(adapter.from_env_units(each.chunks_from(range(len(each)), adapter.executed), each.states))
        inputs.append(torch.from_numpy(join_inputs(each.states, each.simulator_states, each.instructions)))
    count = sum(map(len, inputs))
    return Examples(torch.cat(inputs), torch.cat(chunks), torch.ones(count), min(CLONING.demonstration_steps, count))
