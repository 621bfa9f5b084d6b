"""The files that define an env. A run keeps a copy of them, and knows them by their content instead of their paths."""

import importlib.util
import itertools
import json
from pathlib import Path

from flowrl.base.errors import require
from flowrl.base.files import digest, fingerprint, write_atomically, writing
from flowrl.simulation.plugin import plugin_for
from flowrl.simulation.settings import EnvConfig

FOLDER = "env"  # in a run
_INDEX = "files.json"


def with_absolute_paths[C: EnvConfig](env: C) -> C:
    return plugin_for(env).with_files(lambda _, file: str(file.resolve()))


def by_content(env: EnvConfig) -> EnvConfig:
    """The settings, with a fingerprint in place of each path."""
    return plugin_for(env).with_files(lambda role, file: _content(env, role, file))


def env_fingerprint(env: EnvConfig) -> str | None:
    """Of its files and of the user's code that it names. It is None for an env that has neither."""
    plugin = plugin_for(env)
    modules = [importlib.util.find_spec(name) for name in plugin.modules() if name != "flowrl"]
    code = [Path(str(module.origin)) for module in modules if module and module.has_location]
    parts = [_content(env, role, file) for role, file in files_of(env).items()]
    parts += [fingerprint([file]) for file in (*code, *plugin.other_files())]
    return digest(" ".join(parts)) if parts else None


def keep_copies(env: EnvConfig, run: Path) -> None:
    """Once. The index is written last, so a copy that was cut short is made again."""
    folder = run / FOLDER
    if (folder / _INDEX).exists() or not (files := files_of(env)):
        return
    index = {}
    with writing(folder):
        for number, (role, file) in enumerate(files.items()):
            index[role] = plugin_for(env).copy(role, file, folder / f"file_{number}").relative_to(folder).as_posix()
    write_atomically(folder / _INDEX, index)


def with_copies(env: EnvConfig, run: Path, only_if_gone: bool = False) -> EnvConfig:
    """The settings, with the run's copies in place of the user's files, as far as it has any."""
    listed = run / FOLDER / _INDEX
    index = json.loads(listed.read_bytes()) if listed.exists() else {}

    def choose(role: str, file: Path) -> str:
        stays = role not in index or (only_if_gone and file.exists())
        return str(file if stays else run.resolve() / FOLDER / index[role])

    return plugin_for(env).with_files(choose)


def with_portable_copies(env: EnvConfig, export: Path) -> EnvConfig:
    """Copy the files that lerobot needs to make the env. The settings name them from the `export`'s folder."""
    plugin = plugin_for(env)
    options = json.dumps(plugin.lerobot_args().env)
    numbers = itertools.count()

    def copy(role: str, file: Path) -> str:
        if json.dumps(str(file)) not in options:
            return str(file)
        return str(plugin.copy(role, file, export / FOLDER / f"file_{next(numbers)}").relative_to(export))

    return plugin.with_files(copy)


def files_of(env: EnvConfig) -> dict[str, Path]:
    """By role."""
    found: dict[str, Path] = {}
    plugin_for(env).with_files(lambda role, file: str(found.setdefault(role, file)))
    return found


def _content(env: EnvConfig, role: str, file: Path) -> str:
    require(file.is_file(), f"{file} does not exist. Restore it, or correct the env setting that names it.")
    return plugin_for(env).fingerprint(role, file)
