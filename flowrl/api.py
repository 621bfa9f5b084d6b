"""The Python interface.

from flowrl.api import settings, train

summary = train(settings("env=so101_pick", "algo=coach"))
"""

import contextlib
import logging
import shlex
from collections.abc import Iterator
from dataclasses import replace

from flowrl.algorithms.settings import OfflineConfig
from flowrl.base import distributed
from flowrl.base.distributed import World
from flowrl.base.errors import FlowRLError, require
from flowrl.config import build, compose
from flowrl.config.arguments import overrides_of
from flowrl.config.offline import train_offline
from flowrl.config.schema import TrainingConfig, write_run
from flowrl.data.checkpoint_info import CheckpointInfo
from flowrl.reports.lerobot_command import lerobot_eval_command
from flowrl.reports.summary import Summary
from flowrl.rollout.player import Interrupted, Stop, never
from flowrl.simulation import env_files
from flowrl.simulation.contract import EnvFactory
from flowrl.training import launch
from flowrl.training.offline import OfflineSummary
from flowrl.training.run_folder import RunFolder

__all__ = ["FlowRLError", "Interrupted", "settings", "train"]
log = logging.getLogger(__name__)


def settings(*arguments: str, config_dir: str | None = None) -> TrainingConfig:
    """From the key=value arguments of `python -m flowrl.train`. The result is plain data, and may be edited."""
    flags = [argument for argument in arguments if argument.startswith("-")]
    require(not flags, f"Cannot use {' '.join(flags)} here. Give key=value settings, and any folder as config_dir.")
    return compose.to_settings("train", compose.compose("train", overrides_of("train", arguments, config_dir)))


def train(config: TrainingConfig, make_env: EnvFactory | None = None, stop: Stop = never) -> Summary | OfflineSummary:
    """
    Args:
        make_env: Makes the env, in place of the one that the settings choose. Their batch and workers still apply.
        stop: Once it returns true, the run saves and raises `Interrupted`.
    """
    if isinstance(config.algo, OfflineConfig):
        with _claimed(config) as (world, folder):
            require(world.size == 1 and not make_env, "algo=offline runs in one process, and plays no env.")
            return train_offline(config, config.algo, folder, stop)
    checkpoint = CheckpointInfo.resolve(config.policy)
    config = replace(config, env=build.env_for(config.env, config.policy, checkpoint))
    with _claimed(config) as (world, folder), build.pool(config.env, make_env) as pool:
        trainer = build.trainer(config, pool, folder, world, checkpoint, stop)
        world.on_main(lambda: write_run(folder.path, config))
        world.on_main(lambda: env_files.keep_copies(config.env, folder.path))
        summary = trainer.run(stop)
    kept = env_files.with_copies(config.env, folder.path)
    command = lerobot_eval_command(folder.last, kept, config.eval, pool.spec)
    return replace(summary, checkpoint=str(folder.last), lerobot_command=None if make_env else command)


@contextlib.contextmanager
def _claimed(config: TrainingConfig) -> Iterator[tuple[World, RunFolder]]:
    with contextlib.ExitStack() as stack:
        world = stack.enter_context(distributed.join(config.policy.device))
        path = world.on_main(lambda: config.run.dir or launch.new_run_folder(repr(config)))
        folder = RunFolder(path, config.run.keep)
        world.on_main(lambda: stack.enter_context(folder.claim(config.run.resume or launch.was_restarted())))
        log.info("Watch this run with: %s", shlex.join(["tensorboard", "--logdir", str(folder.path)]))
        try:
            yield world, folder
        except Interrupted:
            resume = shlex.join([f"run.dir={folder.path}", "run.resume=true"])
            log.info("Stopped. To go on, repeat the command with: %s", resume)
            raise
