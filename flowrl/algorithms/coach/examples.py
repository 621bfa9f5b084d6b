"""What a teacher is cloned from: the policy's own play, or demonstrations. And recorded frames for it to label."""

import logging
import time
from dataclasses import replace

import numpy as np
import torch
from tqdm import tqdm

from flowrl.adapters.base import Adapter
from flowrl.algorithms.coach.teacher import Examples, join_inputs
from flowrl.algorithms.distillation.dataset import AggregatedDataset, Decisions
from flowrl.base.distributed import World
from flowrl.base.errors import require
from flowrl.data.sources import Source, Trajectory
from flowrl.policy.flow import FlowRL
from flowrl.rollout.player import Interrupted, Player, Stop
from flowrl.rollout.records import Episode, Start
from flowrl.simulation.contract import STATE

log = logging.getLogger(__name__)
_SUCCESS_WEIGHT = 4  # how often a success's decisions are sampled, against a failure's
# The policy's play gives one example for each chunk, and demonstrations one for each step, so they reward more fitting.
_POLICY_STEPS = 800
_STEPS_PER_DECISION = 3
_DEMONSTRATION_STEPS = 12_000
_BATCH = 32  # observations that are stored or denoised at once


def of_the_policy(decisions: Decisions) -> Examples:
    steps = min(_POLICY_STEPS, _STEPS_PER_DECISION * len(decisions))
    return Examples(decisions.observed, decisions.chunk, 1 + (_SUCCESS_WEIGHT - 1) * decisions.reward, steps)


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


def demonstrate(source: Source, tries: int, player: Player, stop: Stop) -> list[Trajectory]:
    """The source's successes. What it had to simulate for them is counted."""
    began = time.perf_counter()
    shown = []
    for trajectory in source.demonstrations(tries):
        shown.append(trajectory)
        if stop():
            break
    if player.world.any(stop()):
        raise Interrupted
    if source.is_simulated:
        player.tally.physics_only += len(shown)
        player.tally.physics_seconds += time.perf_counter() - began
    successes = [trajectory for trajectory in shown if trajectory.success]
    log.info("The teacher is cloned from the %d of %d demonstrations that succeed.", len(successes), len(shown))
    require(successes, f"None of the {len(shown)} demonstrations succeeds. {source.remedy}")
    return successes


@torch.no_grad()
def of_demonstrations(trajectories: list[Trajectory], adapter: Adapter) -> Examples:
    inputs = []
    chunks = []
    for each in trajectories:
        steps = len(each.actions)
        instructions = [each.instruction] * steps
        ahead = np.add.outer(np.arange(steps), np.arange(adapter.executed))  # the last action repeats past the end
        batch = adapter.preprocess({STATE: each.states}, instructions, each.actions.take(ahead, axis=0, mode="clip"))
        chunks.append(adapter.target(batch)[..., : adapter.action_size].cpu())
        inputs.append(torch.from_numpy(join_inputs(each.states, each.simulator_states, instructions)))
    count = sum(map(len, inputs))
    return Examples(torch.cat(inputs), torch.cat(chunks), torch.ones(count), min(_DEMONSTRATION_STEPS, count))


@torch.no_grad()
def store_recordings(source: Source, dataset: AggregatedDataset, player: Player, stop: Stop) -> list[Episode]:
    """Each recording's frames, with the state of its replay. Their episodes have no executed actions."""
    world = player.world
    stored = []
    clips = source.clips(player.spec.cameras, slice(world.rank, None, world.size))
    for clip in tqdm(clips, "Reading the recordings", unit="episode", leave=False, disable=not world.is_main):
        if stop():
            break
        count = len(clip.simulator_states)
        episode = Episode(Start(0), world.rank, executed=[0] * count)
        for first in range(0, count, _BATCH):
            rows = slice(first, first + _BATCH)
            seen = {key: column[rows] for key, column in clip.seen.items()}
            instructions = [clip.instruction] * len(seen[STATE])
            inputs = join_inputs(seen[STATE], clip.simulator_states[rows], instructions)
            episode.records += dataset.store(seen, instructions, inputs)
        stored.append(episode)
    if world.any(stop()):
        raise Interrupted
    return world.gather(stored)
