"""Train a state-based teacher with RL, and distil it into the policy.

1. A small teacher is cloned, from simulator state: from demonstrations if there are any, and else from the policy.
2. It practises: residual PPO, without rendering.
3. Episodes are rendered, and each observation is stored with the simulator's state. The teacher drives them until
   the policy can.
4. The teacher labels every stored observation afresh, and the policy is fitted to those labels.

This is DAgger (https://arxiv.org/abs/1011.0686) with a privileged teacher (https://arxiv.org/abs/1912.12294).
"""

import copy
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from flowrl.algorithms.base import Algorithm, Iteration, Probe, Setup
from flowrl.algorithms.coach import examples
from flowrl.algorithms.coach.actors import DrivingActor, TeacherActor
from flowrl.algorithms.coach.practice import Practice
from flowrl.algorithms.coach.schedule import BEHIND, Schedule
from flowrl.algorithms.coach.teacher import Examples, Teacher, teacher_inputs
from flowrl.algorithms.distillation.dataset import Decisions, RecordingActor
from flowrl.algorithms.distillation.distiller import DistillationConfig, Distiller
from flowrl.algorithms.distillation.label_loss import Labels
from flowrl.base import threads
from flowrl.base.errors import require, require_within
from flowrl.base.rates import paired_test
from flowrl.data.sources import DatasetSource, Source
from flowrl.policy.noise.smooth import SmoothConfig
from flowrl.rollout.actors import FlowActor
from flowrl.rollout.player import Interrupted, Stop
from flowrl.rollout.records import Episode, Rollout, Start


@dataclass
class CoachConfig(DistillationConfig):
    practice_rounds: int | None = None  # per iteration; unset: at first until it stops improving, and then a few
    practice_episodes: int = 128  # per round, over all ranks
    practice_noise: float | None = None  # in normalised units; unset: what the teacher tolerates
    demonstrations: str | None = None  # a dataset with simulator state to clone the teacher from; a twin has its own
    replay_episodes: int = 500  # in a twin: how many starts the recordings are bent to, for cloning the teacher
    recordings_share: float = 0.2  # in a twin: of each batch, for the recorded frames with the teacher's labels

    def __post_init__(self) -> None:
        super().__post_init__()
        require_within("algo", self, practice_rounds=(0, 10_000), practice_episodes=(2, 100_000))
        require_within("algo", self, practice_noise=(1e-4, 10), replay_episodes=(1, 100_000), recordings_share=(0, 0.9))


@dataclass(frozen=True)
class CoachedRollout(Rollout):
    """Its `episodes` are the policy's own."""

    others: list[Episode]  # whose observations were stored too: those that the teacher drove, and recordings


class Coaching(Algorithm[CoachedRollout]):
    def __init__(self, config: CoachConfig, setup: Setup) -> None:
        _check(setup)
        self._config = config
        self._setup = setup
        self._adapter = setup.adapter
        self._player = setup.player
        self._blind_player = setup.player.for_practice()
        self._source: Source | None = setup.replays
        if config.demonstrations:
            self._source = DatasetSource(config.demonstrations, setup.spec)
        self.needs_successes = self._source is None
        self._distiller = Distiller(config, setup)
        self._dataset = self._distiller.dataset
        self.optimiser = self._distiller.optimiser
        self._schedule = Schedule(config.practice_rounds, setup.spec.max_steps)
        self._practice: Practice | None = None

    def warm_start(self, stop: Stop) -> None:
        """With demonstrations, the teacher needs no success from the policy, and is ready before that first plays."""
        if self._source is None:
            return
        rng = np.random.default_rng([self._setup.seed, 4])
        shown = examples.demonstrate(self._source, self._config.replay_episodes, self._player, stop)
        if self._setup.spec.task_count == 1:
            self._schedule.limit_the_only_task([len(episode.actions) for episode in shown])
        with threads.limited(1):  # more only slow so small a network down
            practice = self._clone(examples.of_demonstrations(shown, self._adapter), rng, stop)
            self._practise(practice, rng, stop)
        self._practice = practice

    def collect(self, starts: Sequence[Start], iteration: Iteration, stop: Stop) -> CoachedRollout:
        dataset = self._dataset
        limits = self._schedule.limits
        dataset.experience.begin(iteration.number)
        driven = 0
        others = []
        if self._source and self._practice:
            driven = int(self._schedule.driven_share() * len(starts))
            if self._config.recordings_share and iteration.number % self._config.keep_iterations == 0:
                others += examples.store_recordings(self._source, dataset, self._player, stop)
            if driven:
                driver = DrivingActor(self._practice.teacher, self._adapter, dataset)
                others += self._player.play(driver, starts[:driven], stop, steps=limits).episodes
        actor = RecordingActor(FlowActor(self._setup.policy), dataset, teacher_inputs)
        own = self._player.play(actor, starts[driven:], stop, steps=limits)
        return CoachedRollout(own.episodes, own.faulty, own.seconds, others)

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
        if decisions is None or (self._practice is None and not decisions.reward.any()):
            return {}  # there is nothing to clone a teacher from yet
        self._schedule.limit_each_task(rollout.episodes)

        began = time.perf_counter()
        metrics = {}
        with threads.limited(1):
            practice = self._practice or self._clone(examples.of_the_policy(decisions), iteration.rng, iteration.stop)
            self._practice = practice
            if self._schedule.has_mastered():
                success = self._schedule.successes[-1][1]
            else:
                self._practise(practice, iteration.rng, iteration.stop)
                success = metrics["coach/success"] = practice.test(iteration.rng)
            would_harm = not success or (success < rollout.success - BEHIND and self._is_worse(practice, rollout))
        self._schedule.successes.append((rollout.success, success))
        metrics |= {"coach/noise": practice.teacher.sigma.item(), "coach/rounds": len(practice.successes)}
        metrics |= {"time/practice": time.perf_counter() - began}
        if self._source:
            metrics["coach/driven_episodes"] = sum(bool(episode.steps) for episode in rollout.others)
        elif not success:
            self._practice = None  # practice cannot start from nothing, so clone the policy again, on more data
        if would_harm:
            return metrics
        return metrics | self._distiller.distil(self._label(practice.teacher, decisions), iteration)

    def _clone(self, shown: Examples, rng: np.random.Generator, stop: Stop) -> Practice:
        practice = self._blank(shown.inputs.shape[1], seed=int(rng.integers(2**31)))
        practice.teacher.clone(shown, rng)
        practice.size_noise(rng, self._config.practice_noise, stop)
        return practice

    def _blank(self, inputs: int, seed: int = 0) -> Practice:
        adapter = self._adapter
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            teacher = Teacher(inputs, len(self._setup.spec.first_state), adapter.executed, adapter.action_size)
        return Practice(
            teacher, adapter, self._blind_player, self._schedule, self._config.practice_episodes, self._setup.seed
        )

    def _practise(self, practice: Practice, rng: np.random.Generator, stop: Stop) -> None:
        rounds = self._schedule.rounds(practice.successes)
        with tqdm(rounds, "Practice", unit="round", leave=False, delay=2, disable=not self._setup.world.is_main) as bar:
            for _ in bar:
                practice.round(rng, stop=stop)
                bar.set_postfix(success=f"{practice.successes[-1]:.0%}", refresh=False)
        practice.forget_episodes()
        # Every rank has trained a teacher on the same episodes, but on other processors they would drift apart.
        self._setup.world.broadcast(practice.teacher.state_dict().values())

    def _is_worse(self, practice: Practice, rollout: Rollout) -> bool:
        """Than the policy, on the same starts and within the same time."""
        limits = self._schedule.limits
        actor = TeacherActor(practice.teacher, self._adapter, explores=False)
        played = self._blind_player.play(actor, [episode.start for episode in rollout.episodes], steps=limits)
        solved = {episode.start for episode in played.episodes if episode.success}
        teacher = [episode.start in solved for episode in rollout.episodes]
        policy = [each.success and each.steps <= (limits.of(each.task) or each.steps) for each in rollout.episodes]
        return paired_test(teacher, policy).is_loss()

    @torch.no_grad()
    def _label(self, teacher: Teacher, decisions: Decisions) -> Labels:
        chunks = teacher(decisions.observed)
        priority = torch.ones(len(decisions))
        recorded = decisions.executed == 0
        share = self._config.recordings_share
        if recorded.any() and not recorded.all():
            priority[recorded] = share / (1 - share) * (~recorded).sum() / recorded.sum()
        return Labels(decisions.row, chunks, torch.full((len(decisions),), chunks.shape[1]), priority)

    def advice(self) -> str | None:
        can_unfreeze = bool(self._adapter.backbone_modules)
        return self._schedule.advice(self._config.train_backbone, can_unfreeze)

    def probe(self, rollout: CoachedRollout, iterations: int, episodes: int) -> Probe:
        distilling = self._distiller.probe(rollout, iterations, episodes)
        assert self._dataset.decisions is not None
        self._schedule.limit_each_task(rollout.episodes)
        practice = self._blank(self._dataset.decisions.observed.shape[1])
        began = time.perf_counter()
        played = min(len(rollout.episodes), self._config.practice_episodes)
        practice.round(np.random.default_rng(0), played)
        per_episode = (time.perf_counter() - began) / played
        unrendered = self._schedule.expected_rounds(iterations) * self._config.practice_episodes
        unrendered += self._config.replay_episodes if self._setup.replays else 0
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
        return self._schedule.state_dict() | {"practice": self._practice and self._practice.state_dict()}

    def _load_own_state(self, state: dict[str, Any]) -> None:
        self._schedule.load_state_dict(state)
        self._practice = None
        if saved := state["practice"]:
            self._practice = self._blank(len(saved["coach"]["mean"]))
            self._practice.load_state_dict(saved)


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
