"""Env slots spread over worker processes. A failed worker is replaced without the caller noticing."""

import contextlib
import logging
import os
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Mapping
from multiprocessing import Pipe
from typing import Any, Self

import cloudpickle
import psutil

from flowrl.base.errors import FlowRLError
from flowrl.simulation.contract import Command, EnvFactory, EnvSpec, Report, Reset, Simulation
from flowrl.simulation.plugin import EnvPlugin
from flowrl.simulation.worker import Envs, Failure, map_images

log = logging.getLogger(__name__)
_START_SECONDS = 300


class _WorkerError(Exception):
    pass


class _Worker:
    """One process. It is a fresh interpreter, because GL and CUDA do not survive a fork, and it never imports torch."""

    def __init__(self, make_env: EnvFactory, images: int, slots: int) -> None:
        self._connection, theirs = Pipe()
        descriptors = (theirs.fileno(), images)
        self.process = subprocess.Popen(
            [sys.executable, "-m", "flowrl.simulation.worker", *map(str, descriptors)],
            pass_fds=descriptors,
            stdin=subprocess.DEVNULL,
            env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            process_group=0,  # Ctrl-C is for the trainer; a new session would also escape `nice` on Linux
        )
        theirs.close()
        self.send((sys.path, cloudpickle.dumps(make_env), slots))

    def send(self, message: object) -> None:
        with contextlib.suppress(OSError):  # `receive` reports a dead worker
            self._connection.send(message)

    def receive(self, timeout: float) -> Any:
        try:
            if not self._connection.poll(timeout):
                raise _WorkerError(f"It hung: there was no answer within env.timeout, {timeout:g} seconds.")
            reply = self._connection.recv()
        except (EOFError, OSError):
            raise _WorkerError(f"It died with exit code {self.process.wait()}.") from None
        if isinstance(reply, Failure):
            raise _WorkerError(reply.text)
        return reply

    def stop(self, grace: float = 0) -> None:
        self.send(None)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(grace)
        self.process.kill()
        self.process.wait()
        self._connection.close()


class EnvPool:
    """`slots` envs, in `workers` processes or, with none, in this one.

    The images live in a file without a name, so nothing can be left behind.
    """

    def __init__(
        self,
        make_env: EnvFactory,
        slots: int = 64,
        workers: int = 0,
        timeout: float = 300,
        max_restarts: int = 5,
        plugin: EnvPlugin | None = None,
    ) -> None:
        self.slots = slots
        self.workers = min(workers, slots)
        self.restarts = 0
        self._make_env = make_env
        self._plugin = plugin
        self._timeout = timeout
        self._max_restarts = max_restarts
        self._unanswered: deque[Mapping[int, Command]] = deque()
        self._history: dict[int, list[Command]] = {}  # each running episode's answered commands
        self._workers: list[_Worker] = []
        self._local: Envs | None = None
        if sys.platform == "linux":
            self._file = os.fdopen(os.memfd_create("flowrl-images"), "rb")
        else:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self.spec = self._start()
            for warning in self.spec.warnings:
                log.warning("Warning: %s", warning)
            self.images = map_images(self._file.fileno(), self.spec, slots)
        except BaseException:
            self.close()
            raise

    def _start(self) -> EnvSpec:
        if not self.workers:
            self._local = Envs(self._make_env, self._file.fileno(), self.slots)
            return self._local.spec
        self._workers.extend(self._spawn() for _ in range(self.workers))
        try:
            specs = [worker.receive(_START_SECONDS) for worker in self._workers]
        except _WorkerError as error:
            raise FlowRLError(f"An env worker could not start. {error}") from None
        return specs[0]

    def send(self, commands: Mapping[int, Command]) -> None:
        self._unanswered.append(commands)
        for number, worker in enumerate(self._workers):
            worker.send(self._share(commands, number))

    def receive(self) -> dict[int, Report]:
        if self._local is not None:
            return self._local.execute(self._unanswered.popleft())
        reports = {slot: report for number in range(self.workers) for slot, report in self._answer(number).items()}
        for slot, command in self._unanswered.popleft().items():
            earlier = [] if isinstance(command, Reset) else self._history[slot]
            self._history[slot] = [] if reports[slot].done else [*earlier, command]
        return reports

    def without_rendering(self, task: int | None = None) -> Simulation:
        """The fastest simulation of this env's blind episodes, or of those of one `task` of a suite."""
        faster = self._plugin and self._plugin.fast_simulation(self._make_env, self.spec, task, self.workers)
        return faster or self

    def workers_ram_gb(self) -> float:
        alive = [worker.process.pid for worker in self._workers if worker.process.poll() is None]
        return sum(psutil.Process(pid).memory_info().rss for pid in alive) / 1e9

    def close(self) -> None:
        while self._workers:
            self._workers.pop().stop(grace=0 if self._unanswered else 5)
        if self._local is not None:
            self._local.close()
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _spawn(self) -> _Worker:
        return _Worker(self._make_env, self._file.fileno(), self.slots)

    def _share[T](self, by_slot: Mapping[int, T], number: int) -> dict[int, T]:
        return {slot: value for slot, value in by_slot.items() if slot % self.workers == number}

    def _answer(self, number: int) -> dict[int, Report]:
        failed = False
        while True:
            try:
                if failed:
                    self._replace(number)
                return self._workers[number].receive(self._timeout)
            except _WorkerError as error:
                failed = True
                if self.restarts == self._max_restarts:
                    raise FlowRLError(
                        f"Env worker {number} failed, and env.max_restarts={self._max_restarts} is used up. "
                        f"Fix the env (env.workers=0 runs it under a debugger), then resume the run.\n{error}"
                    ) from None
                self.restarts += 1
                log.warning(
                    "Env worker %d failed; restart %d of %d. %s", number, self.restarts, self._max_restarts, error
                )

    def _replace(self, number: int) -> None:
        """Start a new process, and bring its episodes back to where they were by replaying their commands."""
        self._workers[number].stop()
        worker = self._workers[number] = self._spawn()
        worker.receive(_START_SECONDS)
        for slot, commands in self._share(self._history, number).items():
            for command in commands:
                worker.send({slot: command})
                worker.receive(self._timeout)
        for unanswered in self._unanswered:
            worker.send(self._share(unanswered, number))
