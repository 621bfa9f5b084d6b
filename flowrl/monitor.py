"""What the user watches: the progress bar and TensorBoard."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path

from PIL import Image
from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from flowrl.rollout.records import Episode
from flowrl.video import film_grid


class Monitor:
    """Steps are iterations. Events from `first` on, left by a run that was killed, are superseded."""

    def __init__(self, folder: Path | None, first: int, iterations: int) -> None:
        self._writer = SummaryWriter(str(folder), purge_step=first) if folder else None
        self._bar = tqdm(
            desc="Training", total=iterations, initial=max(first - 1, 0), unit="iteration", disable=folder is None
        )
        self._shown: dict[str, str] = {}

    def log(self, iteration: int, metrics: Mapping[str, float], films: Sequence[Episode] = ()) -> None:
        if self._writer is None:
            return
        for name, value in metrics.items():
            self._writer.add_scalar(name, value, iteration)
        if films:
            # `add_video` needs moviepy, and silently writes nothing without it.
            gif = film_grid([[("", episode)] for episode in films])
            width, height = Image.open(io.BytesIO(gif)).size
            image = Summary.Image(height=height, width=width, colorspace=3, encoded_image_string=gif)
            summary = Summary(value=[Summary.Value(tag="held_out/video", image=image)])
            self._writer._get_file_writer().add_summary(summary, iteration)
        self._writer.flush()
        labels = {"train/success": "success", "reward/model_success": "model says", "held_out/success": "held out"}
        self._shown |= {label: f"{metrics[name]:.0%}" for name, label in labels.items() if name in metrics}
        self._bar.set_postfix(self._shown, refresh=False)
        if iteration:
            self._bar.update()
        else:
            self._bar.reset()  # the time left should not include the evaluation before training

    def close(self) -> None:
        self._bar.close()
        if self._writer is not None:
            self._writer.close()
