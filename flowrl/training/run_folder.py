"""A run's folder. Whenever the process dies, `last` and `best` are whole checkpoints.

Each checkpoint is written under a temporary name in `steps/`, synced and renamed; `last` and `best` are links that are
then switched in one step, as in lerobot's own runs. On a disk without links they are copies.
"""

import contextlib
import os
import pickle
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from flowrl.adapters.base import Adapter
from flowrl.base.errors import FlowRLError, require
from flowrl.base.files import LOCK, locked, names_in, sync, write_atomically, writing
from flowrl.base.migrate import FORMAT_VERSION, migrate
from flowrl.checkpoints.locate import RL_STATE


@dataclass(frozen=True)
class Identity:
    """What a run is made of."""

    facts: Mapping[str, object] = field(default_factory=dict)  # it resumes only with equal ones
    env_fingerprint: str | None = None  # with another, it resumes, but measures its baseline again


class RunFolder:
    def __init__(self, path: str | Path, keep: int = 2) -> None:
        self.path = Path(path).expanduser().resolve()
        self._keep = keep
        self.last = self.path / "last"
        self.best = self.path / "best"
        self._steps = self.path / "steps"

    @contextlib.contextmanager
    def claim(self, resume: bool = False) -> Iterator[None]:
        """Hold the folder for one run."""
        new = not self.path.exists()
        with contextlib.ExitStack() as stack:
            try:
                self.path.mkdir(parents=True, exist_ok=True)
                names = names_in(self.path)
                require(
                    not names or LOCK in names or {"config.yaml", "steps"} <= names,  # a copy may lack hidden files
                    f"{self.path} is not empty, and it is not a flowrl run. Choose another run.dir.",
                )
                refusal = f"Another run is using {self.path}. Stop it, or choose another run.dir."
                stack.enter_context(locked(self.path, refusal))
            except OSError as error:
                raise FlowRLError(f"Cannot write to {self.path}: {error.strerror}. Choose another run.dir.") from error
            require(
                resume or names_in(self.path) == {LOCK},
                f"{self.path} already holds a run. Add run.resume=true to continue it, or choose another run.dir.",
            )
            try:
                yield
            finally:
                if new and os.listdir(self.path) == [LOCK]:  # the run was refused before it wrote anything
                    shutil.rmtree(self.path)

    def load_state(self, identity: Identity) -> dict[str, Any] | None:
        """The training state of `last`, or None if nothing has been saved yet. It has to have this `identity`."""
        if not os.path.lexists(self.last):  # as after a kill, or a copy by a tool that leaves links out
            newest = max((int(name) for name in self._step_names() if name.isdigit()), default=0)
            require(
                not newest,
                f"{self.last} is missing. Link or copy {self._steps / f'{newest:06d}'} there, then resume again.",
            )
            return None
        state = self.read_state(self.last)
        then = state["identity"]  # a setting that is newer than the run is not in it, and may have any value
        now = identity.facts
        changed = [f"{key} was {then[key]!r}, now {now.get(key)!r}" for key in then if then[key] != now.get(key)]
        require(
            not changed,
            f"Cannot resume {self.path}: {'; '.join(changed[:6])}. Use the settings in its config.yaml and the files "
            f"that it began with (its env/ folder has the env's), or start a new run with "
            f"policy.path={self.last}.",
        )
        return state

    def read_state(self, checkpoint: Path) -> dict[str, Any]:
        file = checkpoint / RL_STATE
        try:
            state = torch.load(file, map_location="cpu", weights_only=True)
            version = state["format_version"]
        except (OSError, RuntimeError, pickle.UnpicklingError, EOFError, LookupError, TypeError) as error:
            raise FlowRLError(
                f"{file} is missing, damaged or not flowrl's ({type(error).__name__}). Link `last` to an earlier "
                f"folder in {self._steps}, or start a new run with policy.path={self.last}."
            ) from error
        require(
            version in range(1, FORMAT_VERSION + 1),
            f"{file} has format version {version}, and this flowrl reads up to {FORMAT_VERSION}. Upgrade flowrl.",
        )
        return migrate(state)

    def checkpoints(self) -> int:
        return sum(name.isdigit() for name in self._step_names())

    def has(self, iteration: int) -> bool:
        return f"{iteration:06d}" in self._step_names()

    def save(self, iteration: int, adapter: Adapter, state: dict[str, Any], best: int) -> None:
        """Write a checkpoint, make it `last`, and point `best` at that of iteration `best`."""
        partial = self._steps / "partial"
        step = self._steps / f"{iteration:06d}"
        try:
            for stale in (partial, step):  # left by a run that was killed before it switched `last`
                shutil.rmtree(stale, ignore_errors=True)
            adapter.save(partial, home=self.last)
            with writing(partial / RL_STATE):
                torch.save({"format_version": FORMAT_VERSION} | state, partial / RL_STATE)
            for path in (*partial.rglob("*"), partial):
                sync(path)
            partial.rename(step)
            sync(self._steps)
            self._link(self.last, iteration)
        except OSError as error:
            shutil.rmtree(partial, ignore_errors=True)
            raise FlowRLError(
                f"{error}. The previous checkpoint is untouched. Free some disk space, then add run.resume=true."
            ) from error
        self.settle(iteration, best)

    def settle(self, iteration: int, best: int) -> None:
        """Finish a save: link `best`, and prune. Doing it again is harmless, so a resumed run does."""
        self._link(self.best, best)
        older = sorted(int(name) for name in self._step_names() if name.isdigit() and int(name) <= iteration)
        for number in set(older[: -self._keep]) - {best}:
            shutil.rmtree(self._steps / f"{number:06d}", ignore_errors=True)

    def write(self, name: str, content: str | dict[str, Any]) -> None:
        write_atomically(self.path / name, content)

    def _step_names(self) -> list[str]:
        return os.listdir(self._steps) if self._steps.is_dir() else []

    def _link(self, link: Path, iteration: int) -> None:
        fresh = self.path / ".link"
        step = f"steps/{iteration:06d}"
        _remove(fresh)
        try:
            fresh.symlink_to(step)
        except OSError:  # exFAT and many mounted drives have no links
            shutil.copytree(self.path / step, fresh, copy_function=shutil.copyfile)
            for path in (*fresh.rglob("*"), fresh):
                sync(path)
        if link.is_dir() and not (link.is_symlink() and fresh.is_symlink()):  # only a link replaces a link in one step
            _remove(self.path / ".old")
            link.rename(self.path / ".old")
        fresh.replace(link)
        _remove(self.path / ".old")
        sync(self.path)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
