"""Reads a user's photographs of their desk."""

import functools
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from flowrl.base.errors import FlowRLError, require

MAX_PIXELS = 80_000_000
_LARGEST_SIDE = 2048  # that is kept


def read_photo(photo: str) -> Image.Image:
    """Upright, in 8-bit RGB. It is decoded once and shared, so nothing may change it."""
    file = Path(photo).expanduser()
    try:
        return _decode(file, file.stat().st_mtime_ns)
    except (OSError, Image.DecompressionBombError) as error:
        raise FlowRLError(
            f"Cannot read the photograph {photo}: {error}. Name a JPEG or PNG file in env.desk."
        ) from error


@functools.lru_cache(maxsize=8)
def _decode(file: Path, modified: int) -> Image.Image:
    with Image.open(file) as stored:
        pixels = stored.width * stored.height
        require(pixels <= MAX_PIXELS, f"{file} has {pixels / 1e6:.0f} megapixels. Shrink it to {MAX_PIXELS // 10**6}.")
        stored.draft(None, (_LARGEST_SIDE, _LARGEST_SIDE))
        image = ImageOps.exif_transpose(stored)
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    image.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
    return image
