"""What the plug-ins for other people's simulators share."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from flowrl.envs.foreign.settings import ForeignConfig
from flowrl.simulation.assets import with_assets
from flowrl.simulation.plugin import EnvPlugin


class ForeignPlugin[C: ForeignConfig](EnvPlugin[C]):
    def at_size(self, size: Callable[[], list[int]]) -> C:
        is_open = self.config.look == "lean" and self.config.image_size is None
        return replace(self.config, image_size=size()) if is_open else self.config


def files_among(options: Mapping[str, Any]) -> list[Path]:
    named = [Path(value) for value in options.values() if isinstance(value, str) and os.path.isfile(value)]
    return [each for file in named for each in with_assets(file)]
