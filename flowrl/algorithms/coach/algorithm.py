"""Train a state-based teacher with RL, and distil it into the policy.

1. A small teacher is cloned, from simulator state: from demonstrations if there are any, and else from the policy.
2. It practises: residual PPO, without rendering.
3. Episodes are rendered, and each observation is stored with the simulator's state. The teacher drives them until
   the policy can.
4. The teacher labels every stored observation afresh, and the policy is fitted to those labels.

In a suite, each task has a teacher of its own, and all are distilled together.

This is DAgger (https://arxiv.org/abs/1011.0686) with a privileged teacher (https://arxiv.org/abs/1912.12294).
"""

import copy
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import mean
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flowrl.algorithms.base import Algorithm, Iteration, Probe, Setup
from flowrl.algorithms.coach import tuning
from flowrl.algorithms.coach.actors import guarded
from flowrl.algorithms.coach.guidance import DemonstratedGuidance, Guidance
from flowrl.algorithms.coach.task_coach import Standing, TaskCoach
from flowrl.algorithms.coach.teacher import teacher_inputs
from flowrl.algorithms.distillation.dataset import Decisions, Origin, RecordingActor
from flowrl.algorithms.distillation.distiller import Distiller
from flowrl.algorithms.distillation.label_loss import Labels
from flowrl.algorithms.settings import CoachConfig
from flowrl.base import threads
from flowrl.base.batches import Batch
from flowrl.base.errors import require
from flowrl.base.files import write_atomically
from flowrl.data.sources import DatasetSource
from flowrl.policy.noise.settings import SmoothConfig
from flowrl.rollout.actors import FlowActor
from flowrl.rollout.player import Interrupted, Stop, TimeLimits
from flowrl.rollout.records import Episode, Rollout, Start

_UNSTOPPED_EVERY = 4  # episodes. Nothing stops a real arm that has failed, so the policy must learn to be gentle then.


@dataclass(frozen=True)
class CoachedRollout(Rollout):
    """Its `episodes` are the policy's own."""

    others: list[Episode]  # whose observations were stored too: those that the teacher drove, and recordings


class Coaching(Algorithm[CoachedRollout]):
    def __init__(self, config: CoachConfig, setup: Setup) -> None:
        _check(setup)
        self._config = config
        self._setup = setup
        self._player = setup.player
        self._distiller = Distiller(config, setup)
        self._dataset = self._distiller.dataset
        self.optimiser = self._distiller.optimiser
        source = DatasetSource(config.demonstrations, setup.spec) if config.demonstrations else setup.demonstrations
        require(
            not config.attempts or (config.recordings_share and source and source.dataset()),
            "algo.attempts needs a twin, and algo.recordings_share above 0. With no twin, use algo=offline.",
        )
        self._guidance = DemonstratedGuidance(source, config, setup, self._dataset) if source else Guidance()
        self.needs_successes = self._guidance.needs_successes
        self._coaches = [self._new_coach(task) for task in self._guidance.tasks(setup.spec.task_count)]

    def _new_coach(self, task: int | None) -> TaskCoach:
        return TaskCoach(self._config, self._setup, self._dataset, task)

    def warm_start(self, stop: Stop) -> None:
        self._setup.world.on_main(lambda: write_atomically(self._setup.folder / tuning.FILE, tuning.as_dict()))
        self._guidance.warm_start(self._coaches[0], stop)

    def collect(self, starts: Sequence[Start], iteration: Iteration, stop: Stop) -> CoachedRollout:
        self._dataset.experience.begin(iteration.number)
        others, own_starts = self._guidance.collect(self._coaches[0], starts, iteration, stop)
        own_starts = [
            start if number % _UNSTOPPED_EVERY else replace(start, duration=self._setup.spec.duration)
            for number, start in enumerate(own_starts)
        ]
        actor = RecordingActor(FlowActor(self._setup.policy), self._dataset, teacher_inputs)
        own = self._player.play(actor, own_starts, stop, limits=self._time_limits())
        return CoachedRollout(own.episodes, own.faulty, own.seconds, others)

    def _time_limits(self) -> TimeLimits:
        limits = [coach.schedule.limits for coach in self._coaches]
        return replace(limits[0], by_task={task: steps for each in limits for task, steps in each.by_task.items()})

    def learn(self, rollout: CoachedRollout, iteration: Iteration) -> dict[str, float]:
        dataset_before = self._dataset.state_dict()
        own_before = copy.deepcopy(self._own_state())
        try:
            return self._learn(rollout, iteration)
        except Interrupted:  # in practice, so the policy is as it was
            self._dataset.load_state_dict(dataset_before)
            self._load_own_state(own_before)
            raise

    def _learn(self, rollout: CoachedRollout, iteration: Iteration) -> dict[str, float]:
        stored = [*rollout.others, *rollout.episodes]
        decisions = self._dataset.keep(stored, [episode.success for episode in stored], iteration.number)
        if decisions is None:
            return {}

        began = time.perf_counter()
        standings = {}
        labels = []
        for coach in self._coaches:
            own = Rollout(coach.share_of(rollout.episodes), coach.share_of(rollout.faulty), {})
            if not own.episodes:
                continue
            rows = decisions[torch.tensor(list(map(coach.serves, decisions.seed.tolist())))]
            with threads.limited(1):
                standing = coach.improve(own, rows, iteration)
            if standing:
                standings[coach.task] = standing
                labels.append(self._label(standing, rows, effort=len(own.episodes)))
        if not standings:
            return {}

        metrics = self._metrics(standings) | {"time/practice": time.perf_counter() - began}
        metrics |= self._guidance.metrics(rollout.others)
        if any(standing.is_worth_copying for standing in standings.values()):
            metrics |= self._distiller.distil(Batch.concat(labels), iteration)
        return metrics

    @torch.no_grad()
    def _label(self, standing: Standing, decisions: Decisions, effort: float) -> Labels:
        """One task's labels. Their priorities add up to its `effort`, however long its episodes are."""
        if standing.is_worth_copying:
            chunks = self._within_the_limits(standing.teacher(decisions.observed), decisions)
            lengths = torch.full((len(decisions),), chunks.shape[1])
            priority = torch.ones(len(decisions))
            recorded = decisions.origin == Origin.RECORDING
            share = self._config.recordings_share
            if recorded.any() and not recorded.all():
                priority[recorded] = share / (1 - share) * (~recorded).sum() / recorded.sum()
        else:  # the policy's own successes keep this task from being forgotten while others are learned
            chunks, lengths, priority = decisions.chunk, decisions.executed, decisions.reward
        priority = effort * priority.double() / priority.sum().clamp_min(1)
        return self._distiller.labels(decisions, chunks, lengths, priority)

    def _within_the_limits(self, chunks: Tensor, decisions: Decisions) -> Tensor:
        adapter = self._setup.adapter
        spec = self._setup.spec
        if spec.guard is None:
            return chunks
        states = decisions.observed[:, : len(spec.first_state)].numpy()
        return adapter.from_env_units(guarded(chunks, states, adapter, spec.guard), states)

    def _metrics(self, standings: dict[int | None, Standing]) -> dict[str, float]:
        each = [standing.metrics for standing in standings.values()]
        names = {name for metrics in each for name in metrics}
        means = {f"coach/{name}": mean(metrics[name] for metrics in each if name in metrics) for name in sorted(names)}
        return means | {
            f"coach_tasks/{self._setup.spec.task_names[task]}": standing.metrics["success"]
            for task, standing in standings.items()
            if task is not None and "success" in standing.metrics
        }

    def advice(self) -> str | None:
        can_unfreeze = bool(self._setup.adapter.backbone_modules)
        for coach in self._coaches:
            if advice := coach.schedule.advice(self._setup.adapter.trains_backbone(), can_unfreeze):
                return advice if coach.task is None else f"On {self._setup.spec.task_names[coach.task]}: {advice}"
        return None

    def probe(self, rollout: CoachedRollout, iterations: int, episodes: int) -> Probe:
        distilling = self._distiller.probe(rollout, iterations, episodes)
        assert self._dataset.decisions is not None
        coach = self._coaches[0]
        coach.schedule.limit_each_task(rollout.episodes)
        practice = coach.new_practice(self._dataset.decisions.observed.shape[1])
        began = time.perf_counter()
        played = min(len(rollout.episodes), self._config.practice_episodes)
        practice.round(np.random.default_rng(0), played)
        per_episode = (time.perf_counter() - began) / played
        rounds = len(self._coaches) * coach.schedule.expected_rounds(iterations)
        unrendered = rounds * self._config.practice_episodes + self._guidance.simulated_episodes
        return replace(distilling, learning_seconds=distilling.learning_seconds + unrendered * per_episode)

    def bytes_to_come(self, iterations: int) -> float:
        return self._dataset.bytes_to_come(iterations)

    def saved(self) -> None:
        self._dataset.remove_old_files()

    def state_dict(self) -> dict[str, Any]:
        return self._distiller.state_dict() | self._own_state()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._distiller.load_state_dict(state)
        self._load_own_state(state)

    def _own_state(self) -> dict[str, Any]:
        return {"teachers": [coach.state_dict() for coach in self._coaches]}

    def _load_own_state(self, state: dict[str, Any]) -> None:
        self._coaches = [self._new_coach(saved["task"]) for saved in state["teachers"]]
        for coach, saved in zip(self._coaches, state["teachers"], strict=True):
            coach.load_state_dict(saved)


def _check(setup: Setup) -> None:
    require(
        setup.spec.privileged_size,
        "algo=coach needs simulator state, and this env offers none. Name its parts in env.privileged, give the "
        "env a privileged_state() method that returns it as numbers, or use algo=imitate or algo=ppo.",
    )
    require(
        setup.player.judge is None,
        "The coach practises without rendering, so a reward model cannot judge it. Use reward=env, or algo=imitate.",
    )
    require(
        setup.noise == SmoothConfig(),
        "The coach sizes its own noise. Remove the `noise` settings, or set algo.practice_noise.",
    )
