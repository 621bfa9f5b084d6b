"""`python -m flowrl.train`: fine-tune a policy with reinforcement learning."""

import contextlib
import hashlib
import logging
import os
import shlex
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import psutil
import torch

from flowrl import assembly, cli, distributed
from flowrl.adapters.base import Adapter
from flowrl.config import TrainingConfig, as_yaml
from flowrl.rates import describe
from flowrl.rewards.config import LearnedReward
from flowrl.rollout.collector import Interrupted
from flowrl.run_folder import RunFolder
from flowrl.trainer import Trainer

log = logging.getLogger("flowrl.train")
# Settings that may differ when a run resumes. A model's path may too, because its contents are compared instead.
_FREE = {
    "policy": {"path", "revision", "device", "backbone_dtype", "threads", "allow_small_images", "stats"},
    "env": {"batch", "workers", "timeout", "max_restarts"},
    "reward": {"path", "device", "batch_size"},
}


def train(config: TrainingConfig) -> dict[str, Any] | None:
    """Returns the summary, or None if a signal stopped the run."""
    restarted = int(os.environ.get("TORCHELASTIC_RESTART_COUNT", 0)) > 0
    with contextlib.ExitStack() as stack:
        stop = stack.enter_context(_stop_on_signals())
        world = stack.enter_context(distributed.join(config.policy.device))
        folder = RunFolder(world.on_main(lambda: config.run.dir or _new_folder(restarted)), config.run.keep)
        world.on_main(lambda: stack.enter_context(folder.claim(config.run.resume or restarted)))
        pool = stack.enter_context(assembly.open_envs(config.env, config.policy))
        collector = assembly.make_collector(
            config.policy, config.noise, pool, world, assembly.make_judge(config.reward)
        )
        learner = assembly.make_learner(config, collector)
        trainer = Trainer(
            collector, learner, folder, config, config.reward, _identity(config, collector.policy.adapter)
        )
        world.on_main(lambda: folder.write("config.yaml", as_yaml(config)))
        log.info("Watch this run with: %s", shlex.join(["tensorboard", "--logdir", str(folder.path)]))
        try:
            summary = trainer.run(stop)
        except Interrupted:
            resume = shlex.join([f"run.dir={folder.path}", "run.resume=true"])
            log.info(
                "Stopped after iteration %d. To go on, repeat the command with: %s", trainer.progress.iteration, resume
            )
            return None
    if world.is_main:
        print(f"Before: {describe(summary['baseline'])}\nAfter:  {describe(summary['final'])}")
        for task, result in summary["final"]["tasks"].items():
            print(f"  {task}: {describe(result)}")
        print(f"Evaluate it with stock lerobot:\n{assembly.lerobot_eval_command(folder.last, config.env, config.eval)}")
    return summary


@contextlib.contextmanager
def _stop_on_signals() -> Iterator[Callable[[], bool]]:
    """The first SIGINT or SIGTERM asks the trainer to save and stop. A second Ctrl-C ends the process at once."""
    asked = threading.Event()

    def ask(number: int, _: object) -> None:
        asked.set()
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    previous = {number: signal.signal(number, ask) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield asked.is_set
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _new_folder(restarted: bool) -> Path:
    """Named by the time. Under torchrun that is the launcher's start, so that a restarted job finds its folder."""
    launched = "TORCHELASTIC_RUN_ID" in os.environ
    stamp = time.strftime(
        "%Y-%m-%d_%H-%M-%S", time.localtime(psutil.Process(os.getppid()).create_time() if launched else None)
    )
    path = Path("checkpoints", f"{stamp}_{os.getppid() if launched else os.getpid()}")
    while path.exists() and not restarted:
        path = path.with_name(f"{path.name}+")
    return path


def _identity(config: TrainingConfig, adapter: Adapter) -> dict[str, Any]:
    digest = hashlib.sha256()
    stats = {
        f"{key}.{name}": value
        for key, each in adapter.checkpoint.processors.stats.items()
        for name, value in each.items()
    }
    for _, tensor in sorted((adapter.checkpoint.stored | stats).items()):
        digest.update(tensor.flatten().contiguous().view(torch.uint8).numpy().data)
    identity: dict[str, Any] = {"the starting policy's fingerprint": digest.hexdigest()[:16], "seed": config.seed}
    for group in ("policy", "env", "noise", "algo", "reward"):
        settings = asdict(getattr(config, group))
        identity |= {f"{group}.{key}": value for key, value in settings.items() if key not in _FREE.get(group, ())}
    if isinstance(config.reward, LearnedReward):
        identity["the reward model's fingerprint"] = config.reward.identity()["fingerprint"]
    return identity


if __name__ == "__main__":
    # A signal also ends a multirun, rather than only its present job.
    cli.run("train", TrainingConfig, lambda config: train(config) or sys.exit())
