"""A command that goes on from a run starts from that run's settings, and only what the user names changes."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf

from flowrl.algorithms.settings import OfflineConfig
from flowrl.base.files import literal_for_hydra
from flowrl.checkpoints.locate import find_run, locate
from flowrl.config.schema import as_yaml, read_run
from flowrl.simulation.env_files import with_copies

_OF_THE_PLAYED = ("env", "reward", "eval", "deploy")


def saved_settings(command: str, config: DictConfig) -> dict[str, Any]:
    """What the run that `config` points at has saved, if there is one, as YAML that Hydra will take literally."""
    resumes = command in ("train", "check") and config.run.resume and config.run.dir
    path = OmegaConf.select(config, "policy.path") if command in ("eval", "export", "robustness") else None
    if resumes:
        run: Path | None = Path(config.run.dir).expanduser()
    else:
        run = find_run(locate(path)) if path and Path(path).expanduser().exists() else None
    if run is None or not (run / "config.yaml").is_file():
        return {}
    trained = read_run(run)
    # A run that resumes compares the user's files with what they were, so that an edit is not silently ignored.
    trained = replace(trained, env=with_copies(trained.env, run, only_if_gone=bool(resumes)))
    saved = literal_for_hydra(yaml.safe_load(as_yaml(trained)))
    if resumes:
        return saved
    if isinstance(trained.algo, OfflineConfig):  # it had no env
        return {}
    groups = {group: choice for group, choice in saved["groups"].items() if group in _OF_THE_PLAYED}
    policy = {"allow_small_images": saved["policy"]["allow_small_images"]}
    played = [group for group in _OF_THE_PLAYED if command != "robustness" or group != "deploy"]
    return {"groups": groups, "policy": policy} | {group: saved[group] for group in played}
