"""The command `flowrl.check`."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from flowrl.algorithms.base import Iteration
from flowrl.algorithms.holding import with_holds
from flowrl.base import memory, seeds
from flowrl.base.errors import require
from flowrl.config import build
from flowrl.config.commands import CheckConfig
from flowrl.data.checkpoint_info import CheckpointInfo
from flowrl.evaluation.scoring import Evaluation, evaluate
from flowrl.reports.check import CheckReport
from flowrl.rewards.verdicts import verdict_metrics
from flowrl.rollout.actors import FlowActor
from flowrl.rollout.player import never
from flowrl.rollout.records import Start
from flowrl.training.budget import Budget

_DEMOS_GB = 0.1  # all episodes are checked, but only so many of their frames are encoded
_TRAINING_COPIES = 3  # of the trained weights: the optimiser's state, and the weights before an update


def run(config: CheckConfig) -> CheckReport:
    """Refuse what cannot work; measure and print the rest."""
    env_seeds = seeds.VALIDATION[-config.episodes :]
    budget = config.train
    checkpoint = CheckpointInfo.resolve(config.policy)
    env = build.env_for(config.env, config.policy, checkpoint)
    with build.pool(env) as pool, tempfile.TemporaryDirectory() as scratch:
        Budget(pool.spec, budget.keep_tasks)  # which refuses names that the env does not have
        player = build.training_player(pool, config.reward)
        adapter = build.adapter(config.policy, pool.spec, checkpoint)
        sample = (
            replace(config.demos, max_gb=min(config.demos.max_gb, _DEMOS_GB)) if config.demos.dataset else config.demos
        )
        algorithm = build.algorithm(replace(config, demos=sample), adapter, player, Path(scratch))
        clean, from_zero = (evaluate(player, FlowActor.of(adapter, zero), env_seeds) for zero in (False, True))

        algorithm.prepare(never)
        began = time.perf_counter()
        starts = with_holds(list(map(Start, env_seeds)), config.deploy.hold_seconds, adapter, pool.spec)
        rollout = algorithm.collect(starts, Iteration(0, 0, np.random.default_rng(0)), never)
        per_episode = (time.perf_counter() - began) / config.episodes
        causes = " ".join({str(episode.fault) for episode in rollout.faulty})
        require(rollout.episodes, f"No episode ran to its end. {causes} Fix the env, or check its units.")
        probe = algorithm.probe(rollout, budget.iterations, budget.episodes)
        ram = memory.peak_ram_gb() + pool.workers_ram_gb()

    held_out = (budget.iterations // config.eval.every + 1) * config.eval.validation_episodes
    episodes = budget.iterations * budget.episodes + held_out + (2 + config.eval.zero_noise) * config.eval.episodes
    actions = np.concatenate([chunk for episode in clean.episodes for chunk in episode.actions])
    training_gb = _TRAINING_COPIES * algorithm.optimiser.gradient.nbytes / memory.GB
    report = CheckReport(
        device=str(adapter.device),
        instruction=pool.spec.instruction,
        renderer=pool.spec.renderer,
        render_seconds=pool.spec.render_seconds,
        step_seconds=pool.spec.step_seconds,
        privileged_size=pool.spec.privileged_size,
        needs_successes=algorithm.needs_successes,
        noise_free=clean.summary(),
        zero_noise=from_zero.summary(),
        noisy=Evaluation(rollout.episodes + rollout.faulty, pool.spec.fps).summary(),
        noise_scale=algorithm.noise_scale,
        clipped=float(np.mean((actions < pool.spec.action_low) | (actions > pool.spec.action_high))),
        ratio_error=probe.ratio_error,
        verdicts=verdict_metrics(rollout.episodes, pool.spec.knows_success),
        minutes=(episodes * per_episode + probe.learning_seconds) / 60,
        prefixes_gb=probe.stored_gb,
        ram_gb=ram + min(probe.stored_gb, config.memory.ram_gb) + training_gb,
        gpu_gb=memory.peak_gpu_gb(adapter.device) + min(probe.stored_gb, config.memory.device_gb) + training_gb,
    )
    print(report)
    return report
