"""Plays episodes with batched inference.

The slots form two cohorts that take turns: the actor decides for one while the workers simulate the other. Who is in
which batch follows from the initial states and the number of slots alone, so neither timing nor the number of
workers can change a result.
"""

import copy
import time
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from flowrl.base import threads
from flowrl.base.distributed import World
from flowrl.base.errors import require
from flowrl.rollout.actors import Actor, Observations, Recorded
from flowrl.rollout.records import Episode, Hold, Judge, Rollout, Start
from flowrl.simulation.contract import STATE, Command, Report, Reset, Simulation
from flowrl.simulation.pool import EnvPool

Stop = Callable[[], bool]
"""Says whether the run has been asked to stop."""


def never() -> bool:
    return False


class Interrupted(Exception):
    """The run was asked to stop while it was playing episodes."""


@dataclass
class Tally:
    """Everything that a player has played, over all ranks."""

    rendered: int = 0
    physics_only: int = 0
    physics_seconds: float = 0.0
    physics_steps: int = 0  # in the episodes that were not rendered


@dataclass(frozen=True)
class TimeLimits:
    """In steps, below the env's own."""

    by_task: Mapping[str, int] = field(default_factory=dict)
    others: int | None = None

    def of(self, task: str) -> int | None:
        return self.by_task.get(task, self.others)


@dataclass(frozen=True)
class EpisodeRules:
    """How the episodes of one rollout are rendered, judged and ended."""

    renders: bool
    judge: Judge | None
    dense: bool
    limits: TimeLimits
    saves: bool
    may_hold: bool

    def reset(self, start: Start) -> Reset:
        return Reset(
            start.seed,
            film=start.film,
            observes_the_end=self.judge is not None,
            play_on=self.judge is not None and self.judge.plays_on,
            hold=start.hold * self.may_hold,
            duration=start.duration * self.may_hold,
            blind=not self.renders,
            dense=self.dense,
            steps=self.limits.others,
            task_steps=self.limits.by_task,
            saves=self.saves,
            snapshot=start.snapshot,
        )


class Player:
    """A `judge` sees the episodes that are learned from and, if the env reports no success, all others too.

    With `dense`, those that are learned from earn the env's own rewards, and success does not end them.
    """

    def __init__(
        self, simulation: Simulation, world: World | None = None, judge: Judge | None = None, dense: bool = False
    ) -> None:
        require(
            judge or simulation.spec.knows_success,
            f"The env reports no success: its info has only {list(simulation.spec.info_keys)}. Make it set "
            "info['is_success'], name the key with env=gym and env.success, or choose a learned reward.",
        )
        self.simulation = simulation
        self.spec = simulation.spec
        self.world = world or World()
        self.judge = judge
        self.dense = dense
        self.tally = Tally()

    def for_practice(self, task: int | None = None) -> "Player":
        """One with the same tally, for actors that need no images. It may be able to play only this `task`."""
        player = copy.copy(self)
        if isinstance(self.simulation, EnvPool):
            player.simulation = self.simulation.without_rendering(task)
        return player

    def play(
        self,
        actor: Actor,
        starts: Sequence[Start],
        stop: Stop = never,
        rewarded: bool = False,
        limits: TimeLimits | None = None,
        saves: bool = False,
    ) -> Rollout:
        """Play every start once, within the `limits`. Starts that share a seed go to one rank."""
        world = self.world
        began = time.perf_counter()
        owners = {seed: n % world.size for n, seed in enumerate(dict.fromkeys(start.seed for start in starts))}
        judge = self.judge if rewarded or not self.spec.knows_success else None
        dense = self.dense and rewarded
        may_hold = self.spec.can_hold and actor.observes and judge is None and not dense
        rules = EpisodeRules(actor.observes, judge, dense, limits or TimeLimits(), saves, may_hold)
        limit = rules.limits.others or self.spec.max_steps
        mine = [Episode(start, world.rank, time_limit=limit) for start in starts if owners[start.seed] == world.rank]
        collector = _Collector(self.simulation, actor, rules, mine)
        with threads.limited(actor.threads), torch.no_grad():
            finished = collector.run(stop)
        if world.any(not finished):
            raise Interrupted
        order = {start: n for n, start in enumerate(starts)}
        episodes = sorted(world.gather(mine), key=lambda episode: order[episode.start])
        if rules.renders:
            self.tally.rendered += len(starts)
        else:
            self.tally.physics_only += len(starts)
            self.tally.physics_steps += sum(episode.steps for episode in episodes)
            self.tally.physics_seconds += time.perf_counter() - began
        whole = [episode for episode in episodes if not episode.fault]
        return Rollout(whole, [episode for episode in episodes if episode.fault], dict(collector.seconds))


class _Slot:
    """An episode under way."""

    def __init__(self, episode: Episode, holds: bool) -> None:
        self.episode = episode
        self._holds = holds
        self.report = Report()
        self.latents = np.random.default_rng([episode.start.seed, 2])
        self.exploration = np.random.default_rng([episode.start.seed, 3, episode.start.member])
        self.chunk: np.ndarray | None = None  # being executed
        self._last_action = np.empty(0)  # of the chunk before that

    def take(self, report: Report, frame: dict[str, np.ndarray]) -> None:
        episode = self.episode
        before = self.report
        self.report = report
        episode.task = report.task
        episode.success = report.success
        episode.fault = report.fault
        episode.time_limit = report.time_limit or episode.time_limit
        episode.instruction = episode.instruction or report.instruction
        episode.film += report.film
        episode.held = report.goal_met
        episode.strain = report.strain
        if report.keeping_action is not None:
            episode.keeping_action = report.keeping_action
        if frame:
            episode.frames.append(frame)
            episode.goal_met.append(report.goal_met)
            episode.succeeded.append(report.success)
        if self.chunk is None:
            return
        if self._holds and before.success:
            self._take_a_hold(before)
        else:
            self._take_a_decision(before, self.chunk)
        self._last_action = self.chunk[-1]

    def _take_a_decision(self, before: Report, chunk: np.ndarray) -> None:
        episode = self.episode
        episode.privileged.append(before.privileged)
        episode.potentials.append(before.potential)
        episode.executed.append(self.report.steps)
        episode.env_rewards.append(self.report.reward)
        episode.actions.append(chunk[: self.report.steps])
        if before.snapshot:
            episode.snapshots.append(before.snapshot)

    def _take_a_hold(self, before: Report) -> None:
        if self.episode.records:
            record = self.episode.records.pop()
            if before.goal_met:
                self.episode.holds.append(Hold(record, before.state, self._last_action))


def _queues(episodes: list[Episode], simulation: Simulation) -> dict[int, deque[Episode]]:
    """For each slot that is needed, the queue from which it takes its episodes.

    A slot that changed its task would have to build another simulator. So each task has a block of slots, which share
    its queue. If there are fewer slots than tasks, a slot plays its tasks one after the other.
    """
    task_of = simulation.spec.task_of
    blocks = np.array_split(range(simulation.slots), min(simulation.spec.task_count, simulation.slots))
    queues: list[deque[Episode]] = [deque() for _ in blocks]
    for episode in sorted(episodes, key=lambda episode: task_of(episode.start.seed)):
        queues[task_of(episode.start.seed) % len(queues)].append(episode)
    return {int(slot): queue for block, queue in zip(blocks, queues, strict=True) for slot in block[: len(queue)]}


class _Collector:
    """One rank's share of one rollout."""

    def __init__(self, simulation: Simulation, actor: Actor, rules: EpisodeRules, episodes: list[Episode]) -> None:
        self._simulation = simulation
        self._actor = actor
        self._rules = rules
        self._waiting = _queues(episodes, simulation)
        self._running: dict[int, _Slot] = {}
        self._turns: deque[list[int]] = deque()  # the cohorts that are being simulated, oldest first
        self.seconds: defaultdict[str, float] = defaultdict(float)

    def run(self, stop: Stop) -> bool:
        """Returns whether all episodes ended."""
        slots = list(self._waiting)
        self._dispatch(slots[: len(slots) // 2])
        self._dispatch(slots[len(slots) // 2 :])
        while self._turns:
            cohort = self._turns.popleft()
            ended = self._receive()
            if not stop():
                self._dispatch(cohort)
            self._conclude(ended)
        return not self._running and not any(self._waiting.values())

    def _dispatch(self, cohort: list[int]) -> None:
        commands = self._decide([number for number in cohort if number in self._running])
        for number in cohort:
            if number not in self._running and self._waiting[number]:
                episode = self._waiting[number].popleft()
                commands[number] = reset = self._rules.reset(episode.start)
                self._running[number] = _Slot(episode, bool(reset.hold))
        if commands:
            self._simulation.send(commands)
            self._turns.append(cohort)

    def _decide(self, numbers: list[int]) -> dict[int, Command]:
        if not numbers:
            return {}
        slots = [self._running[number] for number in numbers]
        images = {key: images[numbers] for key, images in self._simulation.images.items() if self._rules.renders}
        observations = Observations(
            seen=images | {STATE: np.stack([slot.report.state for slot in slots])},
            instructions=[slot.report.instruction for slot in slots],
            privileged=np.stack([slot.report.privileged for slot in slots]),
            time_used=np.array([[slot.episode.time_used] for slot in slots], np.float32),
            episodes=[slot.episode for slot in slots],
            latent_generators=[slot.latents for slot in slots],
            exploration_generators=[slot.exploration for slot in slots],
            seconds=self.seconds,
        )
        chunks = self._actor.act(observations)
        if isinstance(chunks, Recorded):
            for row in chunks.abandoned:
                self._running.pop(numbers[row]).episode.abandoned = True
            for slot, record in zip(slots, chunks.records, strict=True):
                slot.episode.records.append(record)
            chunks = chunks.actions
        for slot, chunk in zip(slots, chunks, strict=True):
            slot.chunk = chunk
        return {number: chunk for number, chunk in zip(numbers, chunks, strict=True) if number in self._running}

    def _receive(self) -> list[Episode]:
        """Take one cohort's reports, and return the episodes that ended."""
        ended = []
        for number, report in sorted(self._simulation.receive().items()):
            cameras = self._simulation.images if self._rules.judge else {}
            frame = {key: images[number].copy() for key, images in cameras.items()}
            self._running[number].take(report, frame)
            self.seconds["physics"] += report.physics_seconds
            self.seconds["render"] += report.render_seconds
            if report.done:
                ended.append(self._running.pop(number).episode)
        return ended

    def _conclude(self, ended: list[Episode]) -> None:
        """Episodes are judged as they end, so that only the running ones' frames are ever in memory."""
        whole = [episode for episode in ended if not episode.fault]
        if self._rules.judge is not None and whole:
            began = time.perf_counter()
            self._rules.judge(whole)
            self.seconds["reward"] += time.perf_counter() - began
        for episode in ended:
            episode.frames = []
            succeeded = episode.success if self._simulation.spec.knows_success else episode.verdict
            episode.success = bool(succeeded and not episode.fault)
