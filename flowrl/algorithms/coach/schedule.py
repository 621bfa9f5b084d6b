"""How long and how fast the teacher practises, how long episodes last, who drives them, and when to give advice."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import mean, median
from typing import Any

import numpy as np

from flowrl.rollout.player import TimeLimits
from flowrl.rollout.records import Episode

BEHIND = 0.1  # in success
GOOD = 0.9  # of a teacher without its noise
_FAR_BEHIND = 0.2
_WINDOW = 3  # rounds or iterations, over which success is averaged to see whether it still rises
_LONG_WINDOW = 9
_RISE = 0.02  # less than this from one window to the next is a plateau
_FIRST_ROUNDS = range(12, 41)
_READY = 0.85  # with the noise; without it, the teacher then hardly ever fails
_LATER_ROUNDS = 2
_LATER_ROUNDS_IF_WEAK = 6
_MASTERY = 0.97
_POLISHING_LR_SHARE = 0.25
# Many simulators allow far more time than their tasks need, and a failure would spend it all going nowhere.
_PATIENCE = 2  # in lengths of a typical success
_ENOUGH_SUCCESSES = 5
_MOST_DRIVEN = 0.875  # of the episodes
_TAKES_OVER_AT = 0.7  # of the teacher's success


class Schedule:
    """`rounds` is the user's number for each iteration, if they gave one, and `max_steps` the env's time limit."""

    def __init__(self, rounds: int | None, max_steps: int) -> None:
        self._rounds = rounds
        self._max_steps = max_steps
        self.limits = TimeLimits()  # after which a training episode is given up
        self.successes: list[tuple[float, float]] = []  # the policy's and the teacher's, in each iteration

    def limit_each_task(self, episodes: Sequence[Episode]) -> None:
        """Give a limit to each task that has none yet, and enough successes among these `episodes`."""
        lengths = defaultdict(list)
        for episode in episodes:
            if episode.success and self.limits.of(episode.task) is None:
                lengths[episode.task].append(episode.steps)
        found = {task: limit for task in lengths if (limit := _limit_for(lengths[task]))}
        self.limits = replace(self.limits, by_task={**self.limits.by_task, **found})

    def limit_the_only_task(self, lengths: Sequence[int]) -> None:
        """From the lengths of demonstrations, which do not name their task."""
        self.limits = TimeLimits(others=_limit_for(lengths))

    def rounds(self, record: Sequence[float], as_cloned: float = 0) -> Iterator[object]:
        """Yields once for each round that is due now. `record` holds each round's success, and grows meanwhile."""
        if self._rounds is not None:
            yield from range(self._rounds)
        elif not record and as_cloned >= GOOD:
            yield from range(_LATER_ROUNDS)
        elif not record:
            while not _is_ready(record):
                yield None
        elif self.successes:
            _, last_success = self.successes[-1]
            can_gain = last_success < GOOD and _rises(record, _LONG_WINDOW)  # some starts may be out of reach
            yield from range(_LATER_ROUNDS_IF_WEAK if can_gain else _LATER_ROUNDS)

    def expected_rounds(self, iterations: int) -> float:
        """In a whole run, with a test in each iteration."""
        if self._rounds is None:
            return mean(_FIRST_ROUNDS) + iterations * (1 + _LATER_ROUNDS)
        return iterations * (1 + self._rounds)

    def lr_share(self) -> float:
        """At the full learning rate, a good teacher wanders about and forgets as much as it learns."""
        return _POLISHING_LR_SHARE if any(teacher >= GOOD for _, teacher in self.successes) else 1

    def has_mastered(self) -> bool:
        """Then more practice would only move the labels about. One good test could be luck."""
        passed = [teacher >= _MASTERY for _, teacher in self.successes[-2:]]
        return self._rounds is None and passed == [True, True]

    def driven_share(self) -> float:
        """DAgger's beta. The policy always plays some episodes, which show when it can take over."""
        policy, teacher = self.successes[-1] if self.successes else (0, 1)
        return max(0.0, _MOST_DRIVEN * (1 - policy / (_TAKES_OVER_AT * teacher))) if teacher else 0.0

    def advice(self, trains_backbone: bool, could_train_backbone: bool) -> str | None:
        if len(self.successes) < 2 * _WINDOW:
            return None
        policy, teacher = (list(column) for column in zip(*self.successes, strict=True))
        ours, theirs = mean(policy[-_WINDOW:]), mean(teacher[-_WINDOW:])
        if theirs < ours - BEHIND or not theirs:
            return (
                f"The teacher succeeds in only {theirs:.0%} of episodes, too few to learn from. Check that the "
                "env's privileged_state() holds all that the task depends on, goals included, or use algo=imitate."
            )
        taught = policy[1:]  # success may fall with the first distillation, and climbing back is no stall
        if ours > theirs - _FAR_BEHIND or _rises(taught):
            return None
        stalled = f"The policy has stalled at {ours:.0%}, far under its teacher's {theirs:.0%}."
        if trains_backbone or not could_train_backbone:
            return f"{stalled} Its cameras may not show what the teacher knows: check their poses and their size."
        return (
            f"{stalled} The frozen backbone may be the ceiling. Start a new run from it with algo.train_backbone=true "
            "or, for a large backbone, algo.lora_rank=16. Too little distillation can look the same: for that, raise "
            "algo.teach_steps."
        )

    def state_dict(self) -> dict[str, Any]:
        return {
            "successes": self.successes,
            "limits": {"by_task": dict(self.limits.by_task), "others": self.limits.others},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.successes = list(state["successes"])
        if "limits" in state:
            self.limits = TimeLimits(**state["limits"])
        elif state.get("steps", self._max_steps) < self._max_steps:  # the second release had one limit for all tasks
            self.limits = TimeLimits(others=state["steps"])


def _limit_for(lengths: Sequence[int]) -> int | None:
    """Episodes that begin almost solved may pull the median down, so no limit is shorter than a real success."""
    if len(lengths) < _ENOUGH_SUCCESSES:
        return None
    return math.ceil(max(_PATIENCE * median(lengths), np.percentile(lengths, 90)))


def _is_ready(record: Sequence[float]) -> bool:
    """Whether the first practice is over: the teacher is good, or has stopped improving."""
    if len(record) >= 2 and mean(record[-2:]) >= _READY:
        return True
    return len(record) >= _FIRST_ROUNDS[-1] or (len(record) >= _FIRST_ROUNDS.start and not _rises(record))


def _rises(successes: Sequence[float], window: int = _WINDOW) -> bool:
    """Also while there are too few to tell."""
    return len(successes) <= window or mean(successes[-window:]) > mean(successes[-2 * window : -window]) + _RISE
