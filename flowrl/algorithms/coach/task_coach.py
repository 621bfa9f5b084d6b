"""Looks after one task's teacher: clones it, lets it practise, and decides whether the policy should copy it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from flowrl.algorithms.base import Iteration, Setup
from flowrl.algorithms.coach import examples
from flowrl.algorithms.coach.actors import TeacherActor
from flowrl.algorithms.coach.practice import Practice
from flowrl.algorithms.coach.schedule import Schedule
from flowrl.algorithms.coach.teacher import Examples, Teacher, unpadded_size
from flowrl.algorithms.coach.tuning import PACE
from flowrl.algorithms.distillation.dataset import AggregatedDataset, Decisions
from flowrl.algorithms.settings import CoachConfig
from flowrl.base.rates import paired_test
from flowrl.data.trajectory import Trajectory
from flowrl.rollout.player import Stop
from flowrl.rollout.records import Episode, Rollout


@dataclass(frozen=True)
class Standing:
    """Of a teacher, after an iteration's practice."""

    teacher: Teacher
    is_worth_copying: bool
    metrics: dict[str, float]


class TaskCoach:
    """`task` is its number in the suite. Without one, a single teacher serves all of the env's tasks."""

    def __init__(self, config: CoachConfig, setup: Setup, dataset: AggregatedDataset, task: int | None = None) -> None:
        self.task = task
        self.schedule = Schedule(config.practice_rounds)
        self.practice: Practice | None = None
        self._config = config
        self._setup = setup
        self._dataset = dataset
        self._player = setup.player.for_practice(task)
        self._has_demonstrations = bool(config.demonstrations or setup.demonstrations)

    def serves(self, seed: int) -> bool:
        return self.task in (None, self._setup.spec.task_of(seed))

    def share_of(self, episodes: Sequence[Episode]) -> list[Episode]:
        return [episode for episode in episodes if self.serves(episode.start.seed)]

    def begin_from(self, demonstrations: list[Trajectory], rng: np.random.Generator, stop: Stop) -> None:
        if self._setup.spec.task_count == 1:
            self.schedule.limit_the_only_task([len(episode.actions) for episode in demonstrations])
        practice = self._clone([examples.of_demonstrations(demonstrations, self._setup.adapter)], rng, stop)
        self._practise(practice, rng, stop)
        self.practice = practice

    def improve(self, rollout: Rollout, decisions: Decisions, iteration: Iteration) -> Standing | None:
        """Both are of this task alone. Returns None while there is no success to clone a teacher from."""
        if self.practice is None and not decisions.reward.any():
            return None
        self.schedule.limit_each_task(rollout.episodes)
        practice = self.practice or self._clone_the_policy(decisions, iteration)
        metrics = {}
        if self.schedule.has_mastered():
            success = self.schedule.successes[-1][1]
        else:
            self._practise(practice, iteration.rng, iteration.stop)
            success = metrics["success"] = practice.test(iteration.rng)
        would_harm = not success or (success < rollout.success - PACE.behind and self._is_worse(practice, rollout))
        self.schedule.successes.append((rollout.success, success))
        # Practice cannot start from nothing, so a clone of the policy that never succeeds is made again, on more data.
        self.practice = practice if success or self._has_demonstrations else None
        metrics |= {"noise": practice.teacher.sigma.item(), "rounds": len(practice.successes)}
        return Standing(practice.teacher, not would_harm, metrics)

    def new_practice(self, inputs: int, seed: int = 0) -> Practice:
        """With an untrained teacher."""
        setup = self._setup
        adapter = setup.adapter
        spec = setup.spec
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            teacher = Teacher(inputs, len(spec.first_state), adapter.executed, adapter.action_size, spec.sign_actions)
        episodes = self._config.practice_episodes
        return Practice(teacher, adapter, self._player, self.schedule, episodes, setup.seed, self.task)

    def _clone_the_policy(self, decisions: Decisions, iteration: Iteration) -> Practice:
        """If the first clone never succeeded, the policy's successes may be owed to its noise. Later ones keep that."""
        if not self.schedule.successes:
            decisions = examples.without_noise(decisions, self._dataset, self._setup.policy, self._setup.world)
        # Successes alone teach no mistakes, but a teacher that fails has to know the states after one too.
        candidates = [examples.of_the_policy(shown) for shown in (decisions[decisions.reward > 0], decisions)]
        return self._clone(candidates, iteration.rng, iteration.stop)

    def _clone(self, candidates: Sequence[Examples], rng: np.random.Generator, stop: Stop) -> Practice:
        widest = candidates[-1].inputs
        inputs = widest.shape[1] if self.task is None else unpadded_size(widest)
        practice = self.new_practice(inputs, seed=int(rng.integers(2**31)))
        practice.begin(candidates, self._config.practice_noise, rng, stop)
        return practice

    def _practise(self, practice: Practice, rng: np.random.Generator, stop: Stop) -> None:
        world = self._setup.world
        # A clone of the policy's few decisions is fragile even where it succeeds, and its copy would do much worse.
        trusted_success = practice.success_as_cloned if self._has_demonstrations else 0
        rounds = self.schedule.rounds(practice.successes, trusted_success)
        with tqdm(rounds, "Practice", unit="round", leave=False, delay=2, disable=not world.is_main) as bar:
            for _ in bar:
                practice.round(rng, stop=stop)
                bar.set_postfix(success=f"{practice.successes[-1]:.0%}", refresh=False)
        practice.forget_failures()
        # Every rank has trained a teacher on the same episodes, but on other processors they would drift apart.
        world.broadcast(practice.teacher.state_dict().values())

    def _is_worse(self, practice: Practice, rollout: Rollout) -> bool:
        """Than the policy, on the same initial states and within the same time."""
        limits = self.schedule.limits
        actor = TeacherActor(practice.teacher, self._setup.adapter, self._setup.spec.guard, explores=False)
        played = self._player.play(actor, [episode.start for episode in rollout.episodes], limits=limits)
        solved = {episode.start for episode in played.episodes if episode.success}
        teacher = [episode.start in solved for episode in rollout.episodes]

        def solved_in_time(episode: Episode) -> bool:
            limit = limits.of(episode.task)
            return episode.success and (limit is None or episode.steps <= limit)

        policy = [solved_in_time(episode) for episode in rollout.episodes]
        return paired_test(teacher, policy).is_loss()

    def state_dict(self) -> dict[str, Any]:
        return self.schedule.state_dict() | {
            "task": self.task,
            "practice": self.practice and self.practice.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.schedule.load_state_dict(state)
        self.practice = None
        if saved := state["practice"]:
            self.practice = self.new_practice(len(saved["teacher"]["mean"]))
            self.practice.load_state_dict(saved)
