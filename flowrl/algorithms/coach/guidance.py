"""What demonstrations change: the teacher is ready before the policy plays, drives for it, and labels real frames."""

import itertools
import logging
import time
from collections.abc import Sequence

import numpy as np
import torch
from tqdm import tqdm

from flowrl.algorithms.base import Iteration, Setup
from flowrl.algorithms.coach.actors import DrivingActor
from flowrl.algorithms.coach.prediction import Prediction
from flowrl.algorithms.coach.task_coach import TaskCoach
from flowrl.algorithms.coach.teacher import join_inputs
from flowrl.algorithms.distillation.dataset import AggregatedDataset, Origin
from flowrl.algorithms.settings import CoachConfig
from flowrl.base import threads
from flowrl.base.errors import require
from flowrl.base.files import write_atomically
from flowrl.data.recordings import open_dataset
from flowrl.data.sources import Source
from flowrl.data.trajectory import Trajectory
from flowrl.rollout.player import Interrupted, Stop
from flowrl.rollout.records import Episode, Start
from flowrl.simulation.contract import STATE

log = logging.getLogger(__name__)
_STORED_AT_ONCE = 32  # observations


class Guidance:
    """Without demonstrations there is none. Each task's teacher is then cloned from the policy's successes."""

    needs_successes = True
    simulated_episodes = 0  # in the warm start

    def tasks(self, count: int) -> Sequence[int | None]:
        """Of the teachers. None stands for all."""
        return range(count) if count > 1 else [None]

    def warm_start(self, coach: TaskCoach, stop: Stop) -> None:
        pass

    def collect(
        self, coach: TaskCoach, starts: Sequence[Start], iteration: Iteration, stop: Stop
    ) -> tuple[list[Episode], Sequence[Start]]:
        """Episodes that are not the policy's, and the initial states that are left for it."""
        return [], starts

    def metrics(self, others: Sequence[Episode]) -> dict[str, float]:
        return {}


class DemonstratedGuidance(Guidance):
    needs_successes = False

    def __init__(self, source: Source, config: CoachConfig, setup: Setup, dataset: AggregatedDataset) -> None:
        self._source = source
        self._config = config
        self._setup = setup
        self._dataset = dataset
        self.simulated_episodes = config.replay_episodes if source.is_simulated else 0
        self._attempts = [open_dataset(name, "algo.attempts") for name in config.attempts]
        if config.recordings_share:
            source.dataset()  # which refuses one that has changed

    def tasks(self, count: int) -> Sequence[int | None]:
        return [None]  # a demonstration does not name its task

    def warm_start(self, coach: TaskCoach, stop: Stop) -> None:
        successes = self._successes(stop)
        with threads.limited(1):  # more only slow so small a network down
            coach.begin_from(successes, np.random.default_rng([self._setup.seed, 4]), stop)

    def collect(
        self, coach: TaskCoach, starts: Sequence[Start], iteration: Iteration, stop: Stop
    ) -> tuple[list[Episode], Sequence[Start]]:
        if coach.practice is None:  # in `flowrl.check`
            return [], starts
        others = []
        if self._config.recordings_share and iteration.number % self._config.keep_iterations == 0:
            others += self._store_recordings(stop)
        if driven := int(coach.schedule.driven_share() * len(starts)):
            driver = DrivingActor(coach.practice.teacher, self._setup.adapter, self._setup.spec.guard, self._dataset)
            others += self._setup.player.play(driver, starts[:driven], stop, limits=coach.schedule.limits).episodes
        return others, starts[driven:]

    def metrics(self, others: Sequence[Episode]) -> dict[str, float]:
        return {"coach/driven_episodes": sum(bool(episode.steps) for episode in others)}

    def _successes(self, stop: Stop) -> list[Trajectory]:
        """What the source had to simulate for them is counted."""
        player = self._setup.player
        began = time.perf_counter()
        shown = list(
            itertools.takewhile(lambda _: not stop(), self._source.demonstrations(self._config.replay_episodes))
        )
        if player.world.any(stop()):
            raise Interrupted
        if self._source.is_simulated:
            player.tally.physics_only += len(shown)
            player.tally.physics_seconds += time.perf_counter() - began
        successes = [trajectory for trajectory in shown if trajectory.success]
        log.info("The teacher is cloned from the %d of %d demonstrations that succeed.", len(successes), len(shown))
        require(successes, f"None of the {len(shown)} demonstrations succeeds. {self._source.remedy}")
        return successes

    def _replayed_attempts(self) -> list[Trajectory]:
        """Those with frames to label. How well the twin predicts them is reported."""
        setup = self._setup
        replayed = [each for dataset in self._attempts for each in self._source.attempts(dataset, setup.spec.cameras)]
        if replayed:
            prediction = Prediction.of(replayed)
            setup.player.tally.physics_only += prediction.replayed
            setup.world.on_main(lambda: write_atomically(setup.folder / prediction.FILE, prediction.as_dict()))
            log.log(logging.INFO if prediction.is_good else logging.WARNING, "%s", prediction)
            require(prediction.replayed, "No attempt shows the objects. Check the cameras, or run flowrl.match again.")
        return [each.trajectory for each in replayed if each.trajectory.pictured]

    @torch.no_grad()
    def _store_recordings(self, stop: Stop) -> list[Episode]:
        """Each recording's frames, with the state of its replay."""
        world = self._setup.world
        stored = []
        recordings = self._source.recordings(self._setup.spec.cameras, slice(world.rank, None, world.size))
        recordings = itertools.chain(recordings, self._replayed_attempts()[world.rank :: world.size])
        for each in tqdm(recordings, "Reading the recordings", unit="episode", leave=False, disable=not world.is_main):
            if stop():
                break
            assert each.simulator_states is not None
            episode = Episode(Start(0), world.rank, executed=[0] * len(each.pictured))
            for steps in map(list, itertools.batched(each.pictured, _STORED_AT_ONCE)):
                seen = {STATE: each.states[steps]} | each.images(steps)
                instructions = each.instructions_at(steps)
                inputs = join_inputs(seen[STATE], each.simulator_states[steps], instructions)
                episode.records += self._dataset.store(seen, instructions, inputs, Origin.RECORDING)
            stored += [episode] if episode.records else []
        if world.any(stop()):
            raise Interrupted
        return world.gather(stored)
