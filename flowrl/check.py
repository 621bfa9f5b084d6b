"""`python -m flowrl.check`: everything that can be known before training. It takes `flowrl.train`'s settings."""

import contextlib
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from flowrl import assembly, cli, hardware, seeds
from flowrl.algorithms.learner import Learner
from flowrl.config import TrainingConfig
from flowrl.errors import require, require_within
from flowrl.evaluation import Evaluation, evaluate
from flowrl.preflight import low_success_warning
from flowrl.rates import describe
from flowrl.rewards.judge import verdict_metrics
from flowrl.rollout.records import Rollout, Start
from flowrl.rollout.simulator import EnvSpec
from flowrl.rollout.store import PrefixStore


@dataclass
class CheckConfig(TrainingConfig):
    episodes: int = 48  # without noise, and again with it

    def __post_init__(self) -> None:
        super().__post_init__()
        require_within("", self, episodes=(1, 100_000))


def check(config: CheckConfig) -> dict[str, Any]:
    """Refuse what cannot work; measure and print the rest."""
    env_seeds = seeds.VALIDATION[-config.episodes :]
    with assembly.open_envs(config.env, config.policy) as pool:
        collector = assembly.make_collector(config.policy, config.noise, pool, judge=assembly.make_judge(config.reward))
        learner, device = assembly.make_learner(config, collector), collector.policy.adapter.device
        clean = evaluate(collector, env_seeds)
        with contextlib.closing(PrefixStore(device, config.memory)) as prefixes:
            began = time.perf_counter()
            rollout = collector.collect([Start(seed) for seed in env_seeds], prefixes)
            playing = (time.perf_counter() - began) / config.episodes
            causes = " ".join({str(episode.fault) for episode in rollout.faulty})
            require(rollout.episodes, f"No episode ran to its end. {causes} Mend the env, or check its units.")
            ratio_error, replaying = _replay(learner, rollout)
        ram = hardware.peak_ram_gb() + pool.workers_ram_gb()

    train, decisions = config.train, sum(len(episode.rows) for episode in rollout.episodes)
    held_out = 2 * config.eval.episodes + (train.iterations // config.eval.every + 1) * config.eval.validation_episodes
    updating = replaying * config.algo.epochs * decisions / config.episodes
    prefixes_gb = sum(prefixes.bytes.values()) / hardware.GB * train.episodes / config.episodes
    training_gb = 3 * learner.gradient.nbytes / hardware.GB  # the optimiser's state, and the weights before an update
    report = {
        "noise_free": clean.summary(),
        "noisy": Evaluation(rollout.episodes + rollout.faulty, pool.spec.fps).summary(),
        "clipped": _share_clipped(clean, pool.spec),
        "ratio_error": ratio_error,
        "verdicts": verdict_metrics(rollout.episodes, pool.spec.knows_success),
        "minutes": (train.iterations * train.episodes * (playing + updating) + held_out * playing) / 60,
        "prefixes_gb": prefixes_gb,
        "ram_gb": ram + min(prefixes_gb, config.memory.ram_gb) + training_gb,
        "gpu_gb": hardware.peak_gpu_gb(device) + min(prefixes_gb, config.memory.device_gb) + training_gb,
    }
    print("\n".join(_lines(report, pool.spec, device)))
    return report


def _replay(learner: Learner, rollout: Rollout) -> tuple[float, float]:
    """How far the ratio is from 1 before any update, and the seconds that one decision costs in an epoch."""
    assert rollout.prefixes is not None
    assert rollout.chain is not None
    count, device = sum(len(episode.rows) for episode in rollout.episodes), learner.policy.adapter.device
    decisions = next(learner.minibatches(rollout, np.ones(count), np.random.default_rng(0)))
    learner.objective.measure(rollout, decisions)
    began = time.perf_counter()
    learner.objective(rollout, decisions)
    hardware.synchronize(device)
    seconds = (time.perf_counter() - began) / len(decisions)
    few = decisions[:8]
    chain = rollout.chain.select(few.row, few.steps).map(lambda tensor: tensor.to(device))
    with torch.no_grad():
        now = learner.policy.log_prob(rollout.prefixes.gather(few.row.tolist()), chain)
    return (now - chain.distribution.log_prob(chain.draw)).expm1().abs().max().item(), seconds


def _share_clipped(evaluation: Evaluation, spec: EnvSpec) -> float:
    actions = np.concatenate([chunk for episode in evaluation.episodes for chunk in episode.actions])
    return float(np.mean((actions < spec.action_low) | (actions > spec.action_high)))


def _lines(report: dict[str, Any], spec: EnvSpec, device: torch.device) -> list[str]:
    cost = "drawn at every step" if spec.render_seconds is None else f"{1000 * spec.render_seconds:.1f} ms per frame"
    gpu = f", {report['gpu_gb']:.1f} GB on the GPU" if device.type == "cuda" else ""
    clean, noisy = (report[name]["successes"] / report[name]["episodes"] for name in ("noise_free", "noisy"))
    verdicts = report["verdicts"]
    shares = ", ".join(f"{name.removeprefix('reward/')} {share:.0%}" for name, share in verdicts.items())
    warnings = [
        verdicts.get("reward/agreement", 1) < 0.8 and "The reward model often disagrees with the env.",
        low_success_warning(clean),
        noisy < clean / 3 and "The noise destroys most successes. Set noise.calibrate=true.",
        report["clipped"] > 0.1 and "Many actions are outside the env's range. Check the units and the statistics.",
        report["ratio_error"] > 0.02 and "Rounding alone moves the ratio. Raise the smallest sigma.",
        report["noisy"]["faults"] and f"{report['noisy']['faults']} episodes ended in a NaN or a diverged simulation.",
    ]
    return [
        f"Weights, statistics, cameras, sizes and units fit. Device: {device}",
        f"Instruction:           {spec.instruction!r}",
        f"Renderer:              {spec.renderer or 'no OpenGL context found'}; {cost}",
        f"Success without noise: {describe(report['noise_free'])}",
        f"Success with noise:    {describe(report['noisy'])}",
        *([f"Reward model:          {shares}"] if verdicts else []),
        f"Actions out of range:  {report['clipped']:.1%}",
        f"Ratio before updates:  within {report['ratio_error']:.1e} of 1",
        f"Expected time:         {report['minutes']:.0f} minutes",
        f"Expected memory:       {report['ram_gb']:.1f} GB of RAM{gpu}; {report['prefixes_gb']:.2f} GB of prefixes",
        *(f"Warning: {warning}" for warning in warnings if warning),
    ]


if __name__ == "__main__":
    cli.run("check", CheckConfig, check)
