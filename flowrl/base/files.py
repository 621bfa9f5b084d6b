"""Writing files and folders so that a crash never leaves half of one, and telling whether they have changed."""

import contextlib
import fcntl
import hashlib
import itertools
import json
import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from flowrl.base.errors import FlowRLError, first_few, require

LOCK = ".flowrl.lock"
_STAGE = ".partial"
_MOVING = "moving"
_STRAY = re.compile(r"\._.*|\.DS_Store|\.directory|\.ipynb_checkpoints|Thumbs\.db|desktop\.ini")


def write_atomically(file: Path, content: str | dict[str, Any]) -> None:
    """Write text, or a dict as JSON."""
    text = content if isinstance(content, str) else json.dumps(content, indent=2, ensure_ascii=False) + "\n"
    partial = file.with_name(f".{file.name}.partial")
    with writing(file):
        partial.write_text(text, encoding="utf-8")
        sync(partial)
        partial.replace(file)


def literal_for_hydra(value: Any) -> Any:
    """Settings whose text Hydra will take as it stands, even where that has a ``${``."""
    if isinstance(value, dict):
        return {key: literal_for_hydra(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(literal_for_hydra, value))
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Python, torch, safetensors and tokenizers each report a full disk in their own way, and none names the path."""
    try:
        yield
    except Exception as error:
        if str(error).startswith("Cannot write"):  # from within another of these
            raise
        if not isinstance(error, OSError) and not any(sign in str(error) for sign in ("os error", "inline_container")):
            raise
        cause = getattr(error, "strerror", None) or str(error).splitlines()[0]
        raise OSError(f"Cannot write {getattr(error, 'filename', None) or path}: {cause}") from error


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def names_in(folder: Path) -> set[str]:
    """Without what file managers leave behind."""
    return {name for name in os.listdir(folder) if not _STRAY.fullmatch(name)}


def visible_files(place: Path) -> list[Path]:
    """The file itself, or those in a folder and below it that are not hidden, in order."""
    found = (file for file in place.rglob("*") if file.is_file() and not _STRAY.fullmatch(file.name))
    visible = (file for file in found if not any(part.startswith(".") for part in file.relative_to(place).parts))
    return [place] if place.is_file() else sorted(visible)


def require_disk(folder: Path, needed: float, purpose: str, remedy: str) -> None:
    """`needed` is in bytes. The folder need not exist yet."""
    free = shutil.disk_usage(next(path for path in (folder, *folder.resolve().parents) if path.exists())).free
    require(
        needed <= free,
        f"{purpose} will take about {needed / 1e9:.2g} GB in {folder}, where {free / 1e9:.2g} GB are free. Free some "
        f"disk space, or {remedy}.",
    )


def fresh_folder(path: str | None, parent: str, name: str) -> Path:
    """Make `path`, which may not hold anything yet, or else a new folder in `parent`."""
    if path is None:
        os.makedirs(parent, exist_ok=True)
        stem = Path(parent, time.strftime(f"{name}_%Y-%m-%d_%H-%M-%S"))
        for number in itertools.count():
            with contextlib.suppress(FileExistsError):
                (folder := Path(f"{stem}_{number}" if number else stem)).mkdir()
                return folder
    folder = Path(str(path)).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    require_empty(folder)
    return folder


def require_empty(folder: Path) -> None:
    """What a `staged` command left when it was killed does not count."""
    others = sorted(names_in(folder) - {_STAGE} - _half_moved(folder)) if folder.exists() else []
    require(not others, f"{folder} is not empty: it has {first_few(others)}. Choose another dir.")


@contextlib.contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """A place to write a `fresh_folder`'s contents. They move there only if all went well.

    However the command is stopped, it can be run again, and nothing that it did not write is deleted.
    ``config.json``, which makes a folder a model, moves last. The folder itself stays, since it may be a mount point.
    """
    stage = folder / _STAGE
    stage.mkdir(exist_ok=True)
    with locked(stage, f"Another command is writing to {folder}. Wait for it, or choose another dir."):
        _take_back(folder)
        (contents := stage / "contents").mkdir()
        try:
            yield contents
            for path in contents.rglob("*"):
                sync(path)
            names = sorted(os.listdir(contents), key=lambda name: name == "config.json")
            for name in set(names) & names_in(folder):  # saved there meanwhile
                (folder / name).rename(folder / f"yours_{name}")
            write_atomically(stage / _MOVING, "\n".join(names))
            for name in names:
                (contents / name).rename(folder / name)
            (stage / _MOVING).unlink()
        finally:
            _take_back(folder)
            shutil.rmtree(stage)
    sync(folder)


def _half_moved(folder: Path) -> set[str]:
    """What a command had moved into place when it was stopped."""
    listed = folder / _STAGE / _MOVING
    return set(listed.read_text().splitlines()) - names_in(listed.with_name("contents")) if listed.exists() else set()


def _take_back(folder: Path) -> None:
    contents = folder / _STAGE / "contents"
    for name in _half_moved(folder) & names_in(folder):
        (folder / name).rename(contents / name)
    (folder / _STAGE / _MOVING).unlink(missing_ok=True)
    shutil.rmtree(contents, ignore_errors=True)


@contextlib.contextmanager
def locked(folder: Path, refusal: str) -> Iterator[None]:
    """Hold a folder for one command. The kernel releases the lock however the process ends."""
    with (folder / LOCK).open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FlowRLError(refusal) from None
        yield


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def fingerprint(paths: Iterable[Path]) -> str:
    """Of these files' and folders' contents, wherever they lie. Hidden files and READMEs do not count."""
    total = hashlib.sha256()
    for path in paths:
        inside = [file.relative_to(path) for file in visible_files(path)]
        for name in inside if path.is_dir() else [Path()]:
            if not any(part.startswith("README") for part in name.parts):
                with (path / name).open("rb") as stream:
                    total.update(os.fsencode(name.as_posix()) + hashlib.file_digest(stream, "sha256").digest())
    return total.hexdigest()[:16]
