"""What a run has used. Whatever an algorithm plays is counted here, so none has to be trusted to."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import replace

from flowrl.adapters.base import Adapter
from flowrl.base import memory
from flowrl.rollout.player import Player, Tally
from flowrl.training.progress import Progress


class Costs:
    def __init__(self, player: Player, adapter: Adapter, progress: Progress) -> None:
        self._player = player
        self._adapter = adapter
        self._progress = progress
        self._began = time.perf_counter() - progress.seconds
        self._add_since(Tally(), passes=0)  # for demonstrations and kept tasks

    @contextlib.contextmanager
    def counting(self) -> Iterator[None]:
        tally = replace(self._player.tally)
        passes = self._adapter.passes.count
        yield
        self._add_since(tally, passes)

    def note_time_and_memory(self) -> None:
        ram = memory.peak_ram_gb() + self._player.simulation.workers_ram_gb()
        self._progress.peak_memory_gb = max(self._progress.peak_memory_gb, ram)
        self._progress.seconds = time.perf_counter() - self._began

    def _add_since(self, before: Tally, passes: float) -> None:
        progress = self._progress
        now = self._player.tally
        progress.backbone_passes += round(sum(self._player.world.gather([self._adapter.passes.count - passes])))
        progress.episodes += now.rendered - before.rendered
        progress.physics_episodes += now.physics_only - before.physics_only
        progress.physics_seconds += now.physics_seconds - before.physics_seconds
