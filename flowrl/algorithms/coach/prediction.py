"""Whether a twin predicts the arm: how many attempts end there as they did in fact."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from flowrl.base.rates import Rate, rate
from flowrl.base.results import Result
from flowrl.data.sources import ReplayedAttempt

_MOSTLY = 2 / 3


@dataclass(frozen=True)
class Prediction(Result):
    attempts: int
    replayed: int  # of those, the ones whose frames show the objects
    successes: Rate | None  # of the arm's that were replayed, those that succeed in the twin too
    failures: Rate | None
    frames: int  # that the teacher can label
    FILE = "attempts.json"

    @classmethod
    def of(cls, attempts: Sequence[ReplayedAttempt]) -> Self:
        replayed = [each for each in attempts if each.succeeds is not None]

        def repeated(outcome: bool) -> Rate | None:
            agree = [each.succeeds == outcome for each in replayed if each.trajectory.success is outcome]
            return rate(agree) if agree else None

        frames = sum(len(each.trajectory.pictured) for each in replayed)
        return cls(len(attempts), len(replayed), repeated(True), repeated(False), frames)

    @property
    def is_good(self) -> bool:
        rates = filter(None, (self.successes, self.failures))
        return self.replayed >= _MOSTLY * self.attempts and all(each.share >= _MOSTLY for each in rates)

    def __str__(self) -> str:
        lines = [f"The twin replays {self.replayed} of {self.attempts} attempts, which gives {self.frames} frames."]
        repeated = {"successes": self.successes, "failures": self.failures}
        lines += [f"Of the arm's {kind}, it repeats {each}." for kind, each in repeated.items() if each]
        if not any(repeated.values()):
            lines.append("They have no outcomes, so they do not show whether it predicts the arm.")
        if not self.is_good:
            lines.append("So it predicts the arm badly. Record new demonstrations, and run flowrl.match again.")
        return " ".join(lines)
