"""The `policy` settings."""

from dataclasses import dataclass, field
from typing import Annotated

from flowrl.base.settings import Mark, OneOf, within


@dataclass
class PolicyConfig:
    path: Annotated[str | None, Mark.PATH] = None
    """A checkpoint's or a run's folder, or a hub id. Unset, it is the demo policy."""
    revision: Annotated[str | None, Mark.FREE] = None
    """Of a hub id."""
    device: Annotated[str, Mark.FREE] = "auto"
    """auto, cpu, cuda, cuda:N or mps."""
    backbone_dtype: Annotated[str, OneOf(("auto", "float32", "bfloat16")), Mark.FREE] = "auto"
    """auto is bfloat16 if it was stored so and the hardware is faster that way."""
    stock_rounding: bool = True
    """Train the weights as stock lerobot will load them, which is often in bf16."""
    n_action_steps: Annotated[int | None, within(1, 10_000)] = None
    """Executed actions per chunk, in place of the checkpoint's. The result is saved so."""
    cameras: dict[str, str] = field(default_factory=dict)
    """The env's camera for each of the checkpoint's, where the names differ."""
    stats: Annotated[str | None, Mark.PATH] = None
    """A dataset to take normalisation statistics from."""
    allow_small_images: Annotated[bool, Mark.FREE] = False
    """Accept images that are smaller than the checkpoint declares."""
    threads: Annotated[int | None, within(1, 1024), Mark.FREE] = None
    """For torch. Unset, it has one for each core."""
    cuda_graphs: Annotated[bool, Mark.FREE] = True
    """On CUDA, replay SmolVLA's denoising as a graph."""
