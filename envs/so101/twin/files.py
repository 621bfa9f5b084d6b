"""Writes a twin as YAML that people can read and edit."""

import os
from pathlib import Path
from typing import Any

import yaml

from flowrl.base.files import literal_for_hydra, write_atomically
from flowrl.base.yaml_files import HERE, rebased
from flowrl.data.dataset import Dataset
from flowrl.envs.so101.replays import Replay, Replays
from flowrl.envs.so101.tasks.task_file import TaskFile
from flowrl.simulation import assets

_TASK_HEADER = "The task, completed from the recordings by flowrl.match. Metres and radians; x is ahead, y is left."
_ENV_HEADER = "A twin of the desk, fitted by flowrl.match. Edit it freely; docs/envs.md explains each setting."


def write_yaml(file: Path, content: dict[str, Any], header: str) -> None:
    text = yaml.safe_dump(_rounded(content), default_flow_style=None, sort_keys=False, allow_unicode=True, width=120)
    write_atomically(file, f"# {header}\n{text}")


def write_env(folder: Path, env: dict[str, Any]) -> None:
    """As ``env=twin``, for ``--config-dir=FOLDER``."""
    (folder / "env").mkdir()
    given = {name: value for name, value in env.items() if value is not None}
    settings = rebased(literal_for_hydra(given), [literal_for_hydra(str(folder))], HERE)
    write_yaml(folder / "env/twin.yaml", {"defaults": ["so101_pick", "_self_"]} | settings, _ENV_HEADER)


def write_task(folder: Path, task: TaskFile) -> str:
    """With a copy of its meshes."""
    content = task.model_dump(mode="json", exclude_unset=True)
    for number, thing in enumerate(content["objects"].values()):
        for kind in filter(thing.get, ("mesh", "mjcf")):
            thing[kind] = assets.copy(Path(thing[kind]), folder / f"object_{number}").relative_to(folder).as_posix()
    write_yaml(folder / "task.yaml", content, _TASK_HEADER)
    return str(folder / "task.yaml")


def write_replays(folder: Path, home: Path, dataset: Dataset, replays: list[Replay]) -> str:
    content = Replays(dataset=dataset.name, episodes=replays)
    if Path(dataset.name).expanduser().exists():
        content.dataset = str(dataset.root.resolve())
        content.beside = os.path.relpath(content.dataset, home)
    write_atomically(folder / "replays.json", content.model_dump_json())
    return str(folder / "replays.json")


def without_variation(env: dict[str, Any]) -> dict[str, Any]:
    """The twin as it was fitted, with no limits: a recording may well have touched the table."""
    return env | {"randomize": {}, "limits": {}}


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_rounded, value))
    return float(f"{value:.4g}") if isinstance(value, float) else value
