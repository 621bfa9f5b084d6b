"""How a training run went: its ``summary.json``, and the lines that it ends with."""

from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from flowrl.base.rates import Change, unpaired_test
from flowrl.base.results import Result
from flowrl.checkpoints.locate import read_json
from flowrl.evaluation.scoring import Score

FILE = "summary.json"
History = list[dict[str, int | float]]


@dataclass(frozen=True)
class Summary(Result):
    """The scores are stock lerobot's, on the test episodes. Fields with a default are absent from format version 1."""

    baseline: Score
    final: Score
    iterations: int
    best_iteration: int
    train_episodes: int  # that were rendered
    wall_seconds: float
    peak_memory_gb: float
    peak_gpu_memory_gb: float
    noise_scale: float
    faults: dict[str, int]
    history: History
    zero_noise: Score | None = None  # the starting policy, with its flow started from zeros
    as_trained: Score | None = None  # the final policy in flowrl's own precision, where stock lerobot's is lower
    change: Change | None = None  # from the baseline to the final policy
    recommended: str | None = None  # `last` if it is clearly better, and otherwise `start`
    physics_episodes: int = 0
    physics_seconds: float = 0.0
    evaluation_episodes: int = 0
    fallbacks: list[int] = field(default_factory=list)  # the iterations after which the run went back to best/
    advice: str | None = None
    over_zero_noise: Change | None = None  # from the starting policy with zero noise to the final policy
    env_fingerprint: str | None = None  # of the env's files and code, if it has any
    harmed: dict[str, Change] = field(default_factory=dict, kw_only=True)  # tasks and instructions that clearly fell
    backbone_passes: int = field(default=0, kw_only=True)  # in training; a backward one counts too
    # These two say where the run is now, and are not saved.
    checkpoint: str | None = None  # the path of last/
    lerobot_command: str | None = None

    @classmethod
    def read(cls, run: Path) -> "Summary":
        return TypeAdapter(cls).validate_python(read_json(run / FILE))

    @property
    def is_worse(self) -> bool:
        return bool(self.harmed or (self.change and self.change.is_loss()))

    def __str__(self) -> str:
        lines = [f"Before: {self.baseline}", *self.baseline.details]
        if self.zero_noise:
            lines.append(f"  with zero noise, which needs no RL: {self.zero_noise}")
        lines += [f"After:  {self.final}", *self.final.details]
        if self.as_trained:
            lines.append(f"  as trained, in fp32: {self.as_trained}")
        physics = f", {self.physics_episodes:,} without rendering ({self.physics_seconds:.0f} s)"
        lines.append(
            f"It took {self.wall_seconds:.0f} s: {self.train_episodes:,} training episodes"
            f"{physics if self.physics_episodes else ''}, and {self.evaluation_episodes:,} to evaluate."
        )
        lines += [f"Fault, {count} times: {cause}" for cause, count in self.faults.items()]
        lines += [
            f"Validation success dropped at iteration {n}, so the run went back to its best." for n in self.fallbacks
        ]
        return "\n".join(filter(None, [*lines, self.advice, self._verdict()]))

    def _verdict(self) -> str | None:
        if self.change is None:
            return None
        if self.change.is_loss():
            return f"The result is WORSE than the initial policy: {self.change}. Keep the initial one."
        if self.harmed:
            listed = "; ".join(f"{part} ({change})" for part, change in self.harmed.items())
            remedy = "Keep the initial policy, or name what it should not forget in train.keep_tasks"
            return f"The result is WORSE on {listed}. {remedy}."
        if not self.change.is_gain():
            return f"No gain was shown: {self.change}. Keep the starting policy, or train for longer."
        gain = f"Use last/, which is clearly better than the initial policy: {self.change}."
        over = self.over_zero_noise or (self.zero_noise and unpaired_test(self.final, self.zero_noise))
        if over and not over.is_gain():
            return f"{gain} But zero noise alone does as well: against that, {over}."
        return gain
