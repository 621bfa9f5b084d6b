"""The envs of one worker, and the main function of a worker process."""

import ctypes
import math
import mmap
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection

import numpy as np
import psutil

from flowrl.base import seeds
from flowrl.base.errors import FlowRLError, require
from flowrl.simulation.contract import Command, EnvFactory, EnvSpec, Report, Reset
from flowrl.simulation.probe import open_env
from flowrl.simulation.simulator import Simulator


@dataclass(frozen=True)
class Failure:
    """A worker's last words."""

    text: str


def map_images(descriptor: int, spec: EnvSpec, slots: int) -> dict[str, np.ndarray]:
    """View the shared file as one (slots, height, width, 3) uint8 array per camera."""
    sizes = [slots * math.prod(shape) for shape in spec.cameras.values()]
    limit = psutil.virtual_memory().total / 8
    require(
        sum(sizes) <= limit,
        f"The images of {slots} envs take {sum(sizes) / 1e9:.1f} GB; the limit here is {limit / 1e9:.1f} GB. Lower "
        "env.batch, or the size of the images.",
    )
    os.ftruncate(descriptor, sum(sizes))
    blocks = np.split(np.frombuffer(mmap.mmap(descriptor, sum(sizes)), np.uint8), np.cumsum(sizes)[:-1])
    return {key: block.reshape(slots, *spec.cameras[key]) for key, block in zip(spec.cameras, blocks, strict=True)}


class Envs:
    """Simulators by slot, each built when it is first needed."""

    def __init__(self, make_env: EnvFactory, images: int, slots: int) -> None:
        self._make_env = make_env
        first, self.spec = open_env(make_env)
        self._spare = [first]
        self._images = map_images(images, self.spec, slots)
        self._simulators: dict[int, Simulator] = {}
        self._can_restore: bool | None = None  # found out when it is first asked for

    def execute(self, commands: Mapping[int, Command]) -> dict[int, Report]:
        reports = {}
        for slot, command in commands.items():
            if slot not in self._simulators:
                self._simulators[slot] = self._spare.pop() if self._spare else Simulator(self._make_env)
                if not self.spec.skips_rendering:
                    self._simulators[slot].render_always()
            if isinstance(command, Reset) and command.saves:
                if self._can_restore is None:
                    self._can_restore = self._simulators[slot].restores_exactly(seeds.VALIDATION[0])
                command = replace(command, saves=self._can_restore)
            buffers = {key: images[slot] for key, images in self._images.items()}
            reports[slot] = self._simulators[slot].execute(command, buffers)
        return reports

    def close(self) -> None:
        for simulator in (*self._spare, *self._simulators.values()):
            simulator.close()


def main(connection: Connection, images: int) -> None:
    if sys.platform == "linux":  # die with the trainer, even if stuck in a simulator that holds the GIL
        pr_set_pdeathsig = 1
        ctypes.CDLL(None).prctl(pr_set_pdeathsig, signal.SIGKILL)
    # A scheduler signals every process of a job. The trainer needs its workers until it has saved.
    signal.signal(signal.SIGTERM, lambda *_: None)  # not SIG_IGN, which the env's own children would inherit
    _take_children_along()
    os.nice(5)  # the trainer feeds every worker, so it must never wait behind one for a core
    inbox: queue.SimpleQueue = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(connection, inbox), daemon=True).start()
    try:
        sys.path[:], factory, slots = inbox.get()
        envs = Envs(pickle.loads(factory), images, slots)
        connection.send(envs.spec)
        while (commands := inbox.get()) is not None:
            connection.send(envs.execute(commands))
        envs.close()
    except FlowRLError as error:
        connection.send(Failure(str(error)))
    except Exception:
        connection.send(Failure(traceback.format_exc()))


def _take_children_along() -> None:
    """However this process ends, a shell then sees its input close, and kills the rest of this process group."""
    reading, writing = os.pipe()
    subprocess.Popen(["sh", "-c", "trap '' TERM; read _; kill -9 0"], stdin=reading)
    os.close(reading)
    nothing = os.open(os.devnull, os.O_WRONLY)
    os.register_at_fork(after_in_child=lambda: os.dup2(nothing, writing))  # or a forked child would hold it open


def _listen(connection: Connection, inbox: queue.SimpleQueue) -> None:
    """Reading on a thread of its own means that the trainer's writes never block, and that its death is seen."""
    try:
        while True:
            inbox.put(connection.recv())
    except (EOFError, OSError):
        os._exit(0)


if __name__ == "__main__":
    from flowrl.simulation import worker  # so that `Failure` is pickled under its real name

    worker.main(Connection(int(sys.argv[1])), int(sys.argv[2]))
