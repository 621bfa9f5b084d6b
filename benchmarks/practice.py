"""How many physics steps the teacher needs to reach 95%, and how near its practice comes to the speed of MuJoCo alone.

The steps include those that choose a clone and size the noise. The tests that find when it has arrived are not counted.
"""

import argparse
import contextlib
import itertools
import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import mujoco
import numpy as np

from flowrl import api
from flowrl.algorithms.coach import task_coach
from flowrl.algorithms.coach.actors import TeacherActor
from flowrl.algorithms.coach.practice import Practice
from flowrl.base import memory, seeds
from flowrl.config import build
from flowrl.envs.so101.env import SO101Env
from flowrl.envs.so101.settings import SO101Config
from flowrl.rollout.player import Player
from flowrl.rollout.records import Episode, Rollout, Start
from flowrl.training.run_folder import Identity, RunFolder
from flowrl.training.trainer import Trainer
from runner import provenance, report

TARGET = 0.95
MOST_ROUNDS = 40


class Finished(Exception):
    """Its argument is the practice, as it stood when the teacher arrived or had had all its rounds."""


class WatchedPractice(Practice):
    """It keeps its episodes and its time, and tests the teacher after each round."""

    test_episodes = 200

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.episodes: list[Episode] = []
        self.seconds = 0.0
        self.learning_seconds = 0.0  # of those
        self.arrived = False

    def _play(self, *arguments: Any, **options: Any) -> Rollout:
        rollout = super()._play(*arguments, **options)
        self.episodes += rollout.episodes
        return rollout

    def _learn(self, *arguments: Any) -> None:
        began = time.perf_counter()
        super()._learn(*arguments)
        self.learning_seconds += time.perf_counter() - began

    def begin(self, *arguments: Any) -> None:
        """The time to fit the clones is left out, since that is no practice. Their episodes count."""
        clone = self.teacher.clone

        def untimed_clone(*given: Any) -> None:
            began = time.perf_counter()
            clone(*given)
            self.seconds -= time.perf_counter() - began

        began = time.perf_counter()
        with patch.object(self.teacher, "clone", untimed_clone):
            super().begin(*arguments)
        self.seconds += time.perf_counter() - began

    def round(self, *arguments: Any, **options: Any) -> None:
        began = time.perf_counter()
        super().round(*arguments, **options)
        self.seconds += time.perf_counter() - began
        self.arrived = self._passes_its_test()
        if self.arrived or len(self.successes) == MOST_ROUNDS:
            raise Finished(self)

    def _passes_its_test(self) -> bool:
        actor = TeacherActor(self.teacher, self._adapter, self._player.spec.guard, explores=False)
        failures = 0
        for block in itertools.batched(seeds.VALIDATION[: self.test_episodes], 25):
            played = self._player.play(actor, list(map(Start, block)), limits=self._schedule.limits)
            failures += len(block) - sum(episode.success for episode in played.episodes)
            if failures > round((1 - TARGET) * self.test_episodes):
                return False
        return True


def seconds_in_mj_step(env: SO101Env, episodes: Sequence[Episode]) -> float:
    """To play the same actions from the same states on one thread, without resets, sensors, goals or learning."""
    model, data = env.model, env.data
    controls = data.ctrl
    seconds = 0.0
    for episode in episodes:
        model.opt.disableflags &= ~mujoco.mjtDisableBit.mjDSBL_SENSOR.value
        env.begin(episode.start.seed)
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_SENSOR.value
        if snapshot := episode.start.snapshot:
            mujoco.mj_setState(model, data, snapshot.state["physics"], mujoco.mjtState.mjSTATE_FULLPHYSICS)
        targets = env.units.to_radians(np.concatenate(episode.actions))
        began = time.perf_counter()
        for controls[:] in targets:
            mujoco.mj_step(model, data, env.substeps)
        seconds += time.perf_counter() - began
    return seconds


def measure(settings: Sequence[str]) -> dict[str, Any]:
    """With `env.workers=2`, a share above 1 is what the second core adds."""
    fixed = ("algo=coach", f"algo.practice_rounds={MOST_ROUNDS}", "policy.threads=1", "policy.device=cpu")
    config = api.settings("env.workers=0", *settings, *fixed)
    env = build.env_for(config.env, config.policy)
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        pool = stack.enter_context(build.pool(env))
        stack.enter_context(patch.object(task_coach, "Practice", WatchedPractice))
        adapter = build.adapter(config.policy, pool.spec)
        player = Player(pool)
        coach = build.algorithm(config, adapter, player, Path(folder))
        try:
            Trainer(coach, adapter, player, RunFolder(folder), config, (), Identity(), None).iterate()
        except Finished as finished:
            (practice,) = finished.args
        else:
            raise SystemExit("The policy never succeeded, so there was no teacher to practise. Use a better one.")
    share = None
    if isinstance(env, SO101Config):
        share = seconds_in_mj_step(build.env_factory(env)().unwrapped, practice.episodes) / practice.seconds
    return {
        "arrived": practice.arrived,
        "physics_steps": sum(episode.steps for episode in practice.episodes),
        "episodes": len(practice.episodes),
        "seconds": practice.seconds,
        "learning_seconds": practice.learning_seconds,
        "noise": practice.teacher.sigma.item(),
        "practice_share_of_physics": share,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--test-episodes", type=int, default=WatchedPractice.test_episodes)
    parser.add_argument("settings", nargs="*", metavar="key=value", help="of flowrl.train")
    flags = parser.parse_args()
    memory.keep_freed_memory()
    WatchedPractice.test_episodes = flags.test_episodes
    runs = [measure([*flags.settings, f"seed={seed}"]) for seed in flags.seeds]
    figures = [name for name in ("physics_steps", "seconds", "practice_share_of_physics") if runs[0][name] is not None]
    medians = {name: statistics.median(run[name] for run in runs) for name in figures}
    about = {"settings": flags.settings, "seeds": flags.seeds, "test_episodes": flags.test_episodes}
    report(about | medians | {"runs": runs} | provenance(), flags.json)


if __name__ == "__main__":
    main()
