"""Practice: the teacher plays with noise and without rendering, and learns from success alone.

Most of an episode decides nothing. So after a failure the teacher tries again from just before the decision that the
critic blames, and abandons such a retry as soon as the critic is sure of the outcome.
"""

import copy
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from flowrl.adapters.base import Adapter
from flowrl.algorithms.calibration import tolerated_scale
from flowrl.algorithms.coach.actors import TeacherActor
from flowrl.algorithms.coach.residual_ppo import ResidualPPO, Transitions
from flowrl.algorithms.coach.schedule import Schedule
from flowrl.algorithms.coach.teacher import Examples, Teacher
from flowrl.algorithms.coach.tuning import EXPLORATION, PACE
from flowrl.base import seeds
from flowrl.rollout.player import Player, Stop, never
from flowrl.rollout.records import Episode, Rollout, Start

_STREAM = 7  # of training initial states, apart from the policy's


class Practice:
    """A round has so many `episodes`. They are all of one `task` of a suite, if that is given."""

    def __init__(
        self,
        teacher: Teacher,
        adapter: Adapter,
        player: Player,
        schedule: Schedule,
        episodes: int,
        seed: int,
        task: int | None = None,
    ) -> None:
        self.teacher = teacher
        self._adapter = adapter
        self._player = player
        self._schedule = schedule
        self._episodes = episodes
        self._seed = seed
        self._task = task
        self._ppo = ResidualPPO(teacher)
        self._recent: deque[Transitions] = deque(maxlen=EXPLORATION.kept_batches)
        self._failures: deque[Start] = deque(maxlen=EXPLORATION.batch)  # where to try again, the latest first
        self.success_as_cloned = 0.0  # without the noise
        self.successes: list[float] = []  # of each round's whole episodes, with the noise

    def test(self, rng: np.random.Generator) -> float:
        """The teacher's success without noise, on new initial states."""
        return self._play(self._new_starts(rng, self._episodes), explores=False).success

    def begin(
        self, candidates: Sequence[Examples], sigma: float | None, rng: np.random.Generator, stop: Stop = never
    ) -> None:
        """Clone the teacher from the first candidate that makes a good one, or from the last. Then size its noise."""
        starts = self._new_starts(rng, min(self._episodes, EXPLORATION.sizing_episodes))
        untrained = copy.deepcopy(self.teacher.state_dict())
        for examples in candidates:
            self.teacher.load_state_dict(untrained)
            self.teacher.clone(examples, rng)
            self.success_as_cloned = self._play(starts, explores=False, stop=stop).success
            if self.success_as_cloned >= PACE.good:
                break

        def success_at(scale: float) -> float:
            self.teacher.sigma.fill_(scale * EXPLORATION.nominal_sigma)
            return self._play(starts, explores=True, stop=stop).success

        if sigma is None:
            sigma = EXPLORATION.nominal_sigma * tolerated_scale(
                self.success_as_cloned, success_at, len(starts), EXPLORATION.kept_success, *EXPLORATION.sigma_scales
            )
        self.teacher.sigma.fill_(sigma)

    def round(self, rng: np.random.Generator, at_most: int | None = None, stop: Stop = never) -> None:
        count = min(self._episodes, at_most or self._episodes)
        self._ppo.scale_lr(self._schedule.lr_share())
        outcomes = []
        for first in range(0, count, EXPLORATION.batch):
            size = min(EXPLORATION.batch, count - first)
            retries = self._retries(rng, int(EXPLORATION.retry_share * size))
            new = self._new_starts(rng, size - len(retries))
            episodes = self._play([*new, *retries], explores=True, stop=stop, saves=True).episodes
            solved = {episode.start for episode in episodes if episode.success}
            outcomes += [start in solved for start in new]
            if episodes:
                self._learn(episodes, rng)
        self.successes.append(float(np.mean(outcomes)))

    def forget_failures(self) -> None:
        """Their snapshots are not in `state_dict`, so a run has to forget them wherever it could be resumed."""
        self._failures.clear()

    def _new_starts(self, rng: np.random.Generator, count: int) -> list[Start]:
        env_seeds = seeds.training_starts(self._seed, int(rng.integers(2**31)), count, _STREAM)
        if self._task is not None:
            env_seeds = seeds.of_tasks(env_seeds, [self._task] * count, self._player.spec.task_count)
        return list(map(Start, env_seeds))

    def _retries(self, rng: np.random.Generator, most: int) -> list[Start]:
        if not self.successes and len(self._recent) < EXPLORATION.whole_batches:
            return []
        starts = [start for start in self._failures for _ in range(EXPLORATION.retries)][:most]
        members = 1 + rng.choice(2**31, len(starts), replace=False)  # so that each has noise of its own
        return [replace(start, member=member) for start, member in zip(starts, members.tolist(), strict=True)]

    def _play(self, starts: Sequence[Start], explores: bool, stop: Stop = never, saves: bool = False) -> Rollout:
        actor = TeacherActor(self.teacher, self._adapter, self._player.spec.guard, explores)
        return self._player.play(actor, starts, stop, limits=self._schedule.limits, saves=saves)

    def _learn(self, episodes: Sequence[Episode], rng: np.random.Generator) -> None:
        latest = Transitions.of(episodes, self._adapter.executed)
        self._recent.append(latest)
        errors = self._ppo.update(Transitions.concat(list(self._recent)), rng)[-len(latest) :]
        for episode, own in zip(episodes, errors.split([len(each.records) for each in episodes]), strict=True):
            if episode.snapshots and not episode.success and not episode.start.snapshot:
                self._failures.appendleft(_before_the_mistake(episode, own))

    def state_dict(self) -> dict[str, Any]:
        return {
            "teacher": self.teacher.state_dict(),
            "optimiser": self._ppo.optimiser.state_dict(),
            "successes": self.successes,
            "recent": [batch.tensors() for batch in self._recent],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.teacher.load_state_dict(state["teacher"])
        self._ppo.optimiser.load_state_dict(state["optimiser"])
        self.successes = list(state["successes"])
        self._recent.clear()
        self._recent.extend(Transitions(**batch) for batch in state["recent"])


def _before_the_mistake(episode: Episode, errors: Tensor) -> Start:
    """One decision before the critic's hope fell most, since a mistake often shows only in the next."""
    return Start(episode.start.seed, snapshot=episode.snapshots[max(0, int(errors.argmin()) - 1)])
