"""The `env` settings that every simulator has."""

from dataclasses import dataclass
from typing import Annotated, Any

from flowrl.base.errors import require
from flowrl.base.settings import Mark, within


@dataclass
class EnvConfig:
    batch: Annotated[int, within(1, 4096), Mark.FREE] = 192
    """Envs per rank. The policy decides for half of them at a time."""
    workers: Annotated[int | None, within(0, 256), Mark.FREE] = None
    """Their processes. Unset, there is one for each core, up to 16; at 0 they run in the trainer's."""
    timeout: Annotated[float, within(0.01, 1e6), Mark.FREE] = 300
    """Seconds after which a silent worker counts as hung."""
    max_restarts: Annotated[int, within(0, 1_000_000), Mark.FREE] = 5
    """Of workers that fail."""
    success_at_end: bool = False
    """Success has to hold at the last step. Otherwise any step counts."""

    @property
    def plugin(self) -> str:
        """The ``module:Class`` of the `EnvPlugin` that takes these settings."""
        raise NotImplementedError


def height_and_width(image_size: Any) -> list[int]:
    sides = list(image_size) if isinstance(image_size, list | tuple) else [image_size, image_size]
    require(
        len(sides) == 2 and all(isinstance(side, int) and 1 <= side <= 4096 for side in sides),
        f"env.image_size={image_size} is impossible. Give a side or [height,width], from 1 to 4,096.",
    )
    return sides
