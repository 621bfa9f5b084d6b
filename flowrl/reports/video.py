"""Films as animated GIFs, which TensorBoard, browsers and READMEs all play without a codec."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from flowrl.rollout.records import Episode
from flowrl.simulation.contract import FILM_FPS


def film_grid(rows: Sequence[Sequence[tuple[str, Episode]]]) -> bytes:
    """Labelled episodes in a grid. Each holds its last frame, marked with its outcome, until all have ended."""
    length = max(len(episode.film) for row in rows for _, episode in row) + FILM_FPS
    frames = [
        Image.fromarray(np.vstack([np.hstack([_frame(label, episode, n) for label, episode in row]) for row in rows]))
        for n in range(length)
    ]
    palette = frames[-1].quantize(128, Image.Quantize.FASTOCTREE)
    first, *others = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    file = io.BytesIO()
    first.save(file, "GIF", save_all=True, append_images=others, duration=1000 // FILM_FPS, loop=0)
    return file.getvalue()


def _frame(label: str, episode: Episode, number: int) -> np.ndarray:
    image = Image.fromarray(episode.film[min(number, len(episode.film) - 1)])
    outcome = ""
    color = "black"
    if number >= len(episode.film) - 1:
        outcome, color = ("success", "darkgreen") if episode.success else ("failure", "darkred")
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, image.height - 14, image.width, image.height), fill=color)
    draw.text((4, image.height - 13), f"{label} {outcome}".strip(), fill="white")
    return np.asarray(image)
