"""Plays a policy without exploration noise, and sums up how it did."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from flowrl.base.rates import Change, Rate, paired_test, rate
from flowrl.rollout.actors import Actor
from flowrl.rollout.player import Player, Stop, never
from flowrl.rollout.records import Episode, Start

log = logging.getLogger(__name__)
_MOST_INSTRUCTIONS = 50  # an env with more makes them up as it goes, and each would have too few episodes


@dataclass(frozen=True)
class Gentleness:
    """Over episodes that go on after their success or failure, as on a real arm. A peak lasts a tenth of a second."""

    hold_seconds: float
    held: Rate | None  # of the successes, if there are any: the goal still held at the end, within the limits
    broke_a_limit: int  # episodes
    table_force: float  # the peak, in newtons
    joint_speed: float  # the same, in degrees a second

    def __str__(self) -> str:
        held = f" {self.hold_seconds:g} s after success, it still holds in {self.held}." if self.held else ""
        return (
            f"{self.broke_a_limit} episodes broke a limit. The peaks were {self.table_force:.1f} N on the table, and "
            f"{self.joint_speed:.0f} degrees a second.{held}"
        )


@dataclass(frozen=True)
class Score(Rate):
    seconds_to_success: float | None
    jerk: float
    faults: int
    judged_by: str  # env or model
    tasks: dict[str, Rate]  # if there are several
    instructions: dict[str, Rate] = field(default_factory=dict, kw_only=True)  # if a task has several
    gentleness: Gentleness | None = field(default=None, kw_only=True)  # if that was measured

    @property
    def parts(self) -> dict[str, Rate]:
        return self.tasks | self.instructions

    @property
    def details(self) -> list[str]:
        """Lines to print under it."""
        parts = [f"{part}: {rate}" for part, rate in self.parts.items()]
        return [f"  {line}" for line in (*parts, self.gentleness) if line]

    def __str__(self) -> str:
        judge = ", by the reward model's verdict" if self.judged_by == "model" else ""
        return super().__str__() + judge + (f", with {self.faults} lost to faults" if self.faults else "")


def jerk(episode: Episode, fps: float) -> float:
    """The rms third derivative of the commanded actions, in the env's action units per second cubed."""
    if episode.steps < 4:
        return 0.0
    actions = np.concatenate(episode.actions)[: episode.time_limit or None]
    return float(np.sqrt(np.mean(np.diff(actions, n=3, axis=0) ** 2))) * fps**3


@dataclass(frozen=True)
class Evaluation:
    episodes: list[Episode]  # by seed. One that a fault cut short counts as a failure.
    fps: float

    @property
    def outcomes(self) -> np.ndarray:
        return np.array([episode.success for episode in self.episodes])

    @property
    def films(self) -> list[Episode]:
        return [episode for episode in self.episodes if episode.film]

    @property
    def tasks(self) -> dict[str, list[int]]:
        """The positions of each task's episodes, if there are several tasks."""
        tasks = _positions([episode.task for episode in self.episodes])
        return tasks if len(tasks) > 1 else {}

    @property
    def instructions(self) -> dict[str, list[int]]:
        """The same for each instruction, if they tell more than the tasks do."""
        instructions = _positions([episode.instruction for episode in self.episodes])
        return instructions if max(1, len(self.tasks)) < len(instructions) <= _MOST_INSTRUCTIONS else {}

    def changes_from(self, outcomes: Sequence[bool]) -> dict[str, Change]:
        """For each task and instruction, from the `outcomes` of the same initial states, as far as both have them."""
        ours = self.outcomes
        theirs = np.array(outcomes, bool)
        parts = {name: [n for n in rows if n < len(theirs)] for name, rows in (self.tasks | self.instructions).items()}
        return {name: paired_test(ours[rows], theirs[rows]) for name, rows in parts.items()}

    def metrics_by_task(self, split: str) -> dict[str, float]:
        """The success on each task and each instruction."""
        outcomes = self.outcomes
        return {
            f"{split}_{kind}/{name}": float(outcomes[rows].mean())
            for kind, group in {"tasks": self.tasks, "instructions": self.instructions}.items()
            for name, rows in group.items()
        }

    def summary(self) -> Score:
        episodes = self.episodes
        outcomes = self.outcomes
        overall = rate(outcomes)
        times = [episode.steps / self.fps for episode in episodes if episode.success]
        return Score(
            **vars(overall),
            seconds_to_success=float(np.mean(times)) if times else None,
            jerk=float(np.mean([jerk(episode, self.fps) for episode in episodes if not episode.fault] or [0])),
            faults=sum(bool(episode.fault) for episode in episodes),
            judged_by="env" if all(episode.verdict is None for episode in episodes) else "model",
            tasks={name: rate(outcomes[rows]) for name, rows in self.tasks.items()},
            instructions={name: rate(outcomes[rows]) for name, rows in self.instructions.items()},
            gentleness=self._gentleness(),
        )

    def _gentleness(self) -> Gentleness | None:
        strains = [episode.strain for episode in self.episodes if episode.strain]
        if not strains:
            return None
        hold = self.episodes[0].start.hold
        held = [episode.held for episode in self.episodes if episode.success and hold]
        return Gentleness(
            hold_seconds=hold / self.fps,
            held=rate(held) if held else None,
            broke_a_limit=sum(strain.broke_a_limit for strain in strains),
            table_force=max(strain.table_force for strain in strains),
            joint_speed=max(strain.joint_speed for strain in strains),
        )


def _positions(names: Sequence[str]) -> dict[str, list[int]]:
    return {name: [n for n, other in enumerate(names) if other == name] for name in sorted(set(names)) if name}


def evaluate(
    player: Player,
    actor: Actor,
    env_seeds: Sequence[int],
    videos: int = 0,
    stop: Stop = never,
    hold_seconds: float | None = None,
    duration: int | None = None,
) -> Evaluation:
    """A seed fixes the start and the flow's initial noise, so evaluations on the same seeds are paired.

    With `hold_seconds`, an arm's `Gentleness` is measured too. An episode without a success then lasts for `duration`
    steps, which by default are those of the command that runs a real arm.
    """
    hold = round((hold_seconds or 0) * player.spec.fps)
    duration = 0 if hold_seconds is None else duration or player.spec.duration
    starts = [Start(seed, film=n < videos, hold=hold, duration=duration) for n, seed in enumerate(env_seeds)]
    rollout = player.play(actor, starts, stop)
    episodes = sorted(rollout.episodes + rollout.faulty, key=lambda episode: episode.start.seed)
    for cause, count in Counter(episode.fault for episode in rollout.faulty).items():
        log.warning("%d of %d episodes count as failures: %s", count, len(episodes), cause)
    return Evaluation(episodes, player.spec.fps)
