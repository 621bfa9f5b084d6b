"""Writes a twin as YAML that people can read and edit."""

from pathlib import Path
from typing import Any

import yaml

from flowrl.base.files import literal_for_hydra, write_atomically

TASK_HEADER = "The task, completed from the recordings by flowrl.match. Metres and radians; x is ahead, y to the left."
_ENV_HEADER = "A twin of the desk, fitted by flowrl.match. Edit it freely; docs/envs.md explains each setting."


def write_yaml(file: Path, content: dict[str, Any], header: str) -> None:
    text = yaml.safe_dump(_rounded(content), default_flow_style=None, sort_keys=False, allow_unicode=True, width=120)
    write_atomically(file, f"# {header}\n{text}")


def write_env(folder: Path, env: dict[str, Any]) -> None:
    """As ``env=twin``, for ``--config-dir=FOLDER``."""
    (folder / "env").mkdir()
    given = {name: value for name, value in env.items() if value is not None}
    write_yaml(folder / "env/twin.yaml", {"defaults": ["so101_pick", "_self_"]} | literal_for_hydra(given), _ENV_HEADER)


def without_variation(env: dict[str, Any]) -> dict[str, Any]:
    """The twin as it was fitted, with no limits: a recording may well have touched the table."""
    return env | {"randomize": {}, "limits": {}}


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_rounded, value))
    return float(f"{value:.4g}") if isinstance(value, float) else value
