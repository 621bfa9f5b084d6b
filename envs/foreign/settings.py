"""The `env` settings of every simulator that flowrl adapts."""

from dataclasses import dataclass
from typing import Annotated, Any

from flowrl.base.settings import Mark, OneOf, within
from flowrl.simulation.settings import EnvConfig, height_and_width

LOOKS = ("stock", "lean")


@dataclass
class ForeignConfig(EnvConfig):
    batch: Annotated[int, within(1, 4096), Mark.FREE] = 16
    privileged: list[str] | None = None
    """Keys of the simulator state. Unset, it is the env's hook, or else MuJoCo's own."""
    look: Annotated[str, OneOf(LOOKS)] = "stock"
    """The render style. lean is far faster, and the policy has to be trained on it."""
    image_size: Any = None
    """A side or [height, width]. Unset, it is the simulator's own or, if lean, the checkpoint's."""
    max_steps: Annotated[int | None, within(1, 1_000_000)] = None
    """A time limit in place of the env's own."""

    def __post_init__(self) -> None:
        if self.image_size is not None:
            height_and_width(self.image_size)

    @property
    def rendering(self) -> dict[str, Any]:
        """It is empty where rendering is left to the simulator."""
        if self.look == "stock" and self.image_size is None:
            return {}
        return {"look": self.look, "image_size": self.image_size}
