"""How long and how fast the teacher practises, how long episodes last, who drives them, and when to give advice."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import mean, median
from typing import Any

import numpy as np

from flowrl.algorithms.coach.tuning import PACE
from flowrl.rollout.player import TimeLimits
from flowrl.rollout.records import Episode


class Schedule:
    """`rounds` is the user's number for each iteration, if they gave one."""

    def __init__(self, rounds: int | None) -> None:
        self._rounds = rounds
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
        elif not record and as_cloned >= PACE.good:
            yield from range(PACE.later_rounds)
        elif not record:
            while not _is_ready(record):
                yield None
        elif self.successes:
            _, last_success = self.successes[-1]
            can_gain = last_success < PACE.good and _rises(
                record, PACE.long_window
            )  # some initial states may be out of reach
            yield from range(PACE.later_rounds_if_weak if can_gain else PACE.later_rounds)

    def expected_rounds(self, iterations: int) -> float:
        """In a whole run, with a test in each iteration."""
        if self._rounds is None:
            return mean(PACE.first_rounds) + iterations * (1 + PACE.later_rounds)
        return iterations * (1 + self._rounds)

    def lr_share(self) -> float:
        """At the full learning rate, a good teacher wanders about and forgets as much as it learns."""
        return PACE.polishing_lr_share if any(teacher >= PACE.good for _, teacher in self.successes) else 1

    def has_mastered(self) -> bool:
        """Then more practice would only move the labels about. One good test could be luck."""
        passed = [teacher >= PACE.mastery for _, teacher in self.successes[-2:]]
        return self._rounds is None and passed == [True, True]

    def driven_share(self) -> float:
        """DAgger's beta. The policy always plays some episodes, which show when it can take over."""
        policy, teacher = self.successes[-1] if self.successes else (0, 1)
        return max(0.0, PACE.most_driven * (1 - policy / (PACE.takes_over_at * teacher))) if teacher else 0.0

    def advice(self, trains_backbone: bool, could_train_backbone: bool) -> str | None:
        if len(self.successes) < 2 * PACE.window:
            return None
        policy, teacher = (list(column) for column in zip(*self.successes, strict=True))
        ours, theirs = mean(policy[-PACE.window :]), mean(teacher[-PACE.window :])
        if theirs < ours - PACE.behind or not theirs:
            return (
                f"The teacher succeeds in only {theirs:.0%} of episodes, too few to learn from. Check that the "
                "env's privileged_state() holds all that the task depends on, goals included, or use algo=imitate."
            )
        taught = policy[1:]  # success may fall with the first distillation, and climbing back is no stall
        if ours > theirs - PACE.far_behind or _rises(taught):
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
        self.limits = TimeLimits(**state["limits"])


def _limit_for(lengths: Sequence[int]) -> int | None:
    """Episodes that begin almost solved may pull the median down, so no limit is shorter than a real success."""
    if len(lengths) < PACE.enough_successes:
        return None
    return math.ceil(max(PACE.patience * median(lengths), np.percentile(lengths, 90)))


def _is_ready(record: Sequence[float]) -> bool:
    """Whether the first practice is over: the teacher is good, or has stopped improving."""
    if len(record) >= 2 and mean(record[-2:]) >= PACE.ready:
        return True
    fewest, most = PACE.first_rounds
    return len(record) >= most or (len(record) >= fewest and not _rises(record))


def _rises(successes: Sequence[float], window: int = PACE.window) -> bool:
    """Also while there are too few to tell."""
    return len(successes) <= window or mean(successes[-window:]) > mean(successes[-2 * window : -window]) + PACE.rise
