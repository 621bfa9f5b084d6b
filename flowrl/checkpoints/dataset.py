"""What a checkpoint was trained on. Its own config inherits its base's shapes, and has no rate."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from lerobot.utils.constants import HF_LEROBOT_HOME, HF_LEROBOT_HUB_CACHE
from pydantic import TypeAdapter, ValidationError

from flowrl.base.errors import FlowRLError
from flowrl.base.files import write_atomically
from flowrl.checkpoints.locate import read_json

_FILE = "trained_on.json"


@dataclass(frozen=True)
class TrainingData:
    """The profile of a dataset, or of an env that a policy has practised in. What is not known is empty."""

    fps: float | None = None
    image_sizes: tuple[tuple[int, int], ...] = ()  # (height, width)
    joints: tuple[str, ...] = ()  # in the order of the actions
    instructions: tuple[str, ...] = ()
    first_states: tuple[tuple[float, ...], ...] = ()  # the lowest and the highest that an episode began with
    steps: int | None = None  # of a typical episode

    def save(self, checkpoint: Path) -> None:
        write_atomically(checkpoint / _FILE, asdict(self))

    @classmethod
    def saved_in(cls, checkpoint: Path) -> "TrainingData | None":
        """What flowrl noted, if it wrote this checkpoint."""
        file = checkpoint / _FILE
        try:
            return TypeAdapter(cls).validate_python(read_json(file)) if file.is_file() else None
        except ValidationError as error:
            raise FlowRLError(f"{file} is damaged. Restore or delete it.") from error


def training_datasets(checkpoint: Path, stats: str | None = None) -> Iterator[Path]:
    """Where, on this machine, the dataset is that `stats` names, or that lerobot-train recorded."""
    record = checkpoint / "train_config.json"
    used = read_json(record).get("dataset") or {} if record.is_file() else {}
    for name in map(str, filter(None, (stats, used.get("root"), used.get("repo_id")))):
        downloads = HF_LEROBOT_HUB_CACHE / f"datasets--{name.replace('/', '--')}" / "snapshots"
        for root in (Path(name).expanduser(), HF_LEROBOT_HOME / name, *sorted(downloads.glob("*"))):
            if (root / "meta/info.json").is_file():
                yield root
