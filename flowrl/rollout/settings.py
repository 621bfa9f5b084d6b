"""The `memory` settings."""

from dataclasses import dataclass
from typing import Annotated

from flowrl.base.settings import within


@dataclass
class MemoryConfig:
    device_gb: Annotated[float, within(0, 10_000)] = 2.0
    """For stored observations on a GPU."""
    ram_gb: Annotated[float, within(0, 100_000)] = 8.0
    """For stored observations in RAM. The rest are read from the run folder."""
    micro_batch_gb: Annotated[float, within(0, 10_000)] = 2.0
    """For the activations of one forward and backward pass."""

    def divided(self, stores: int) -> "MemoryConfig":
        return MemoryConfig(self.device_gb / stores, self.ram_gb / stores, self.micro_batch_gb)
