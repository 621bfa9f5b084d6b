"""What the user watches: the progress bar and TensorBoard."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from tqdm import tqdm

from flowrl.events import EventFile
from flowrl.rollout.records import Episode
from flowrl.video import film_grid


class Monitor:
    """Steps are iterations. Events from `first` on, left by a run that was killed, are superseded."""

    def __init__(self, folder: Path | None, first: int, iterations: int) -> None:
        self._events = EventFile(folder, first) if folder else None
        self._bar = tqdm(
            desc="Training", total=iterations, initial=max(first - 1, 0), unit="iteration", disable=folder is None
        )
        self._shown: dict[str, str] = {}

    def log(self, iteration: int, metrics: Mapping[str, float], films: Sequence[Episode] = ()) -> None:
        if self._events is None:
            return
        self._events.add_scalars(iteration, metrics)
        if films:
            self._events.add_gif(iteration, "held_out/video", film_grid([[("", episode)] for episode in films]))
        labels = {"train/success": "success", "reward/model_success": "model says", "held_out/success": "held out"}
        self._shown |= {label: f"{metrics[name]:.0%}" for name, label in labels.items() if name in metrics}
        self._bar.set_postfix(self._shown, refresh=False)
        if iteration:
            self._bar.update()
        else:
            self._bar.reset()  # the time left should not include the evaluation before training

    def close(self) -> None:
        self._bar.close()
        if self._events is not None:
            self._events.close()
