"""The settings of `algo=coach`."""

from dataclasses import dataclass

from flowrl.algorithms.distillation.distiller import DistillationConfig
from flowrl.base.errors import require_within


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
