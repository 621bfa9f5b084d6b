"""The files that define an env. A run keeps a copy of them, and knows them by their content instead of their paths."""

import hashlib
import importlib.util
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import yaml

from flowrl.base.errors import require
from flowrl.base.files import fingerprint, write_atomically, writing
from flowrl.envs import is_task_file
from flowrl.simulation.recipes import modules_of
from flowrl.simulation.settings import EnvConfig, GymConfig, LeRobotConfig, SO101Config

FOLDER = "env"  # in a run
_INDEX = "files.json"
_TASK = "task"
_Change = Callable[[str, Path], str]  # from a file's role, such as `meshes`, and its path


def by_content(env: EnvConfig) -> EnvConfig:
    """The settings, with a fingerprint in place of each path."""
    return _with_paths(env, _content)


def env_fingerprint(env: EnvConfig) -> str | None:
    """Of its files and of the user's code that it names. It is None for an env that has neither."""
    parts = [_content(role, path) for role, path in _paths(env).items()] + [fingerprint([file]) for file in _code(env)]
    return _short(" ".join(parts)) if parts else None


def keep_copies(env: EnvConfig, run: Path) -> None:
    """Once. The index is written last, so a copy that was cut short is made again."""
    folder = run / FOLDER
    if (folder / _INDEX).exists() or not (paths := _paths(env)):
        return
    with writing(folder):
        index = {}
        for number, (role, path) in enumerate(paths.items()):
            if role.startswith(_TASK):  # in a suite, its file's name is its name
                copy = _copy_task(path, folder / ("task.yaml" if role == _TASK else f"task_{number}/{path.name}"))
            else:
                copy = _copy(path, folder / f"file_{number}")
            index[role] = copy.relative_to(folder).as_posix()
    write_atomically(folder / _INDEX, index)


def with_copies(env: EnvConfig, run: Path, only_if_gone: bool = False) -> EnvConfig:
    """The settings, with the run's copies in place of the user's files. Runs of the first two releases have none."""
    file = run / FOLDER / _INDEX
    index = json.loads(file.read_bytes()) if file.exists() else {}

    def choose(role: str, path: Path) -> str:
        stays = role not in index or (only_if_gone and path.exists())
        return str(path if stays else run.resolve() / FOLDER / index[role])

    return _with_paths(env, choose) if index else env


def _with_paths(env: EnvConfig, change: _Change) -> EnvConfig:
    if not isinstance(env, SO101Config):
        return env

    def changed(role: str, path: Any) -> Any:
        return change(role, Path(path).expanduser()) if path and isinstance(path, str) else path

    desk = {key: changed(key, value) if key in ("table", "backdrop") else value for key, value in env.desk.items()}
    if isinstance(photos := desk.get("backgrounds"), dict):
        desk["backgrounds"] = {camera: changed(f"background {camera}", photo) for camera, photo in photos.items()}
    task = changed(_TASK, env.task) if is_task_file(env.task) else env.task
    tasks = [changed(f"{_TASK} {n}", each) if is_task_file(each) else each for n, each in enumerate(env.tasks)]
    return replace(
        env,
        task=task,
        tasks=tasks,
        meshes=changed("meshes", env.meshes),
        replays=changed("replays", env.replays),
        desk=desk,
    )


def _paths(env: EnvConfig) -> dict[str, Path]:
    found: dict[str, Path] = {}
    _with_paths(env, lambda role, path: str(found.setdefault(role, path)))
    return found


def _content(role: str, path: Path) -> str:
    """It ends as the file's name does, since that tells a task file from an included task."""
    require(path.is_file(), f"{path} does not exist. Restore it, or correct the env setting that names it.")
    if role.startswith(_TASK):
        content = _short(json.dumps(_task_with(path, lambda _, file: _content("object", file))))
        return f"{content}.yaml" if role == _TASK else f"{content}/{path.name}"
    if role == "replays":  # it names its dataset, which may move
        return _short(json.dumps(json.loads(path.read_bytes())["episodes"]))
    return fingerprint(_with_assets(path))


def _task_with(file: Path, change: _Change) -> dict[str, Any]:
    from flowrl.envs.so101.task_file import read_task  # which imports MuJoCo

    task = read_task(file).model_dump(mode="json", exclude_unset=True)
    for number, thing in enumerate(task["objects"].values()):
        for kind in thing.keys() & {"mesh", "mjcf"}:
            thing[kind] = thing[kind] and change(f"object_{number}", Path(thing[kind]))
    return task


def _copy_task(file: Path, copy: Path) -> Path:
    folder = copy.parent
    folder.mkdir(parents=True, exist_ok=True)
    task = _task_with(file, lambda role, path: _copy(path, folder / role).relative_to(folder).as_posix())
    write_atomically(copy, yaml.safe_dump(task, sort_keys=False, allow_unicode=True))
    return copy


def _copy(file: Path, folder: Path) -> Path:
    """With its assets, in the same places beside it."""
    files = _with_assets(file)
    top = Path(os.path.commonpath([each.parent for each in files]))
    for each in files:
        (folder / each.relative_to(top)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(each, folder / each.relative_to(top))
    return folder / files[0].relative_to(top)


def _with_assets(file: Path) -> list[Path]:
    """The file and, if it is MJCF, the meshes, textures and other MJCF that it names."""
    files = [Path(os.path.abspath(file))]
    folders = [files[0].parent]
    names: list[str] = []
    for each in files:  # which grows
        for element in ElementTree.parse(each).iter() if each.suffix.lower() == ".xml" else ():
            folders += [
                folders[0] / value
                for key, value in element.items()
                if key.endswith("dir") and element.tag == "compiler"
            ]
            names += [value for key, value in element.items() if key.startswith("file")]
        named = (Path(os.path.abspath(folder / name)) for name in names for folder in (*folders, each.parent))
        files += [path for path in dict.fromkeys(named) if path.is_file() and path not in files]
    return files


def _code(env: EnvConfig) -> Iterator[Path]:
    """The modules that the settings name, and any files among another simulator's options."""
    modules: list[str | None] = []
    options: dict[str, Any] = {}
    if isinstance(env, SO101Config):
        modules = [*modules_of(env)]
    elif isinstance(env, GymConfig):
        modules = [re.split("[:/]", env.id)[0] if re.search("[:/]", env.id) else None]
        options = env.kwargs
    elif isinstance(env, LeRobotConfig):
        modules = [env.package]
        options = env.options
    for module in filter(None, modules):
        if module != "flowrl" and (found := importlib.util.find_spec(module)) and found.has_location:
            yield Path(str(found.origin))
    for value in options.values():
        if isinstance(value, str) and os.path.isfile(value):
            yield from _with_assets(Path(value))


def _short(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
