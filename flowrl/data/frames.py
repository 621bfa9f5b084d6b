"""Decodes a dataset's images, as (height, width, 3) uint8."""

import functools
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import av
import numpy as np
import pandas as pd
import pyarrow.parquet
import torch
from PIL import Image
from torch.nn import functional as F

_WORTH_SEEKING = 0.5  # seconds ahead


def duration(file: Path) -> float:
    with av.open(str(file)) as video:
        microseconds = video.duration or 0
    return microseconds / av.time_base


def from_video(file: Path, times: Sequence[float], tolerance: float) -> Iterator[np.ndarray]:
    """The frames at these times. Those that closely follow each other are decoded in one pass."""
    with av.open(str(file)) as video:
        stream: Any = video.streams.video[0]
        frame: Any = None
        for time in times:
            if frame is None or not -tolerance < time - frame.time < _WORTH_SEEKING:
                video.seek(int(time / stream.time_base), stream=stream)
                decoded = video.decode(stream)
                frame = next(decoded, None)
            while frame is not None and frame.time < time - tolerance:
                frame = next(decoded, None)
            if frame is None or frame.time > time + tolerance:
                raise LookupError(f"{file.name} has no frame at {time:.2f} s")
            yield frame.to_ndarray(format="rgb24")


def from_table(places: pd.DataFrame, camera: str) -> Iterator[np.ndarray]:
    for file, row in places.itertuples(index=False):
        stored = _column(file, file.stat().st_mtime_ns, camera)[row].as_py()
        yield np.array(Image.open(io.BytesIO(stored["bytes"])).convert("RGB"))


@functools.lru_cache(maxsize=4)
def _column(file: Path, modified: int, name: str) -> Any:
    return pyarrow.parquet.read_table(file, columns=[name]).column(name)


def shrunk(image: np.ndarray, side: int | None) -> np.ndarray:
    """To at most `side`, as lerobot's policies shrink theirs."""
    if not side or max(image.shape[:2]) <= side:
        return image
    ratio = max(image.shape[:2]) / side
    size = [int(length / ratio) for length in image.shape[:2]]
    channels_first = torch.from_numpy(image).permute(2, 0, 1)[None].float()
    return F.interpolate(channels_first, size, mode="bilinear")[0].round().byte().permute(1, 2, 0).numpy()
