"""From Hydra's overrides to a command's settings.

Two things depend on the settings themselves, and are settled in a second pass: what a run that the command goes on from
has saved, and what `preset=full_size` stands for.
"""

import math
from collections.abc import Sequence
from dataclasses import is_dataclass
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from omegaconf import DictConfig, OmegaConf

from flowrl.algorithms.settings import DistillationConfig
from flowrl.base.errors import no_such_setting, require
from flowrl.base.settings import checked, settings_of
from flowrl.config.choices import CHOICES
from flowrl.config.commands import COMMANDS
from flowrl.config.saved import saved_settings
from flowrl.config.user_files import UserFiles
from flowrl.policy.noise.settings import SmoothConfig

_ASIDE = "++aside."


def register(command: str) -> None:
    """Tell Hydra a command's schema, and the choices of each group."""
    store = ConfigStore.instance()
    store.store(f"{command}_schema", COMMANDS[command])
    for group, choices in CHOICES.items():
        for option, choice in choices.items():
            node = OmegaConf.merge({group: OmegaConf.structured(choice.settings)}, choice.defaults)
            store.store(option, node, group, package="_global_")
    Plugins.instance().register(UserFiles)
    OmegaConf.register_new_resolver("at_30_fps", _at_30_fps, replace=True)


def _at_30_fps(steps: int | None, *, _root_: DictConfig) -> int | None:
    """For `n_action_steps`. A slower arm gets half a second's, since it would move blindly for too long."""
    fps = OmegaConf.select(_root_, "env.desk.fps", default=30)
    return math.ceil(fps / 2) if isinstance(fps, int) and 0 < fps < 30 else steps


def first_pass(command: str, overrides: Sequence[str]) -> list[str]:
    """What a group's settings mean depends on its choice. Where a run may still make that, they are set aside."""
    named = _named(overrides)
    plays = command in ("eval", "export", "robustness")
    may_go_on = command == "export" or "run.resume" in named or (plays and "policy.path" in named)
    unchosen = tuple(f"++{group}." for group in CHOICES if may_go_on and group not in named)
    return [each.replace("++", _ASIDE, 1) if each.startswith(unchosen) else each for each in overrides]


def compose(command: str, overrides: Sequence[str]) -> DictConfig:
    """``conf/COMMAND.yaml`` with these overrides, which may have been through `first_pass`."""
    register(command)
    overrides = [each.replace(_ASIDE, "++", 1) if each.startswith(_ASIDE) else each for each in overrides]
    config = _compose(command, first_pass(command, overrides))
    if saved := saved_settings(command, config):
        return _compose(command, [*_go_on_from(saved, _named(overrides)), *overrides])
    require(
        command != "export" or not OmegaConf.is_missing(config, "env"),
        "policy.path is not in a flowrl run with an env, so name the env too: env=so101_pick, say.",
    )
    if "full_size" in config.hydra.runtime.choices:
        overrides.append(f"full_size={_full_size(config)}")
    return _compose(command, overrides) if "aside" in config or "full_size" in config.hydra.runtime.choices else config


def _full_size(config: DictConfig) -> str:
    if issubclass(OmegaConf.get_type(config.algo) or object, DistillationConfig):
        return "distillation"
    return "smooth_policy_gradient" if OmegaConf.get_type(config.noise) is SmoothConfig else "policy_gradient"


def _go_on_from(saved: dict[str, Any], named: dict[str, str]) -> list[str]:
    """The overrides that bring in what a run has saved, but for the groups that the user has chosen anew."""
    choices = []
    for group, choice in saved.pop("groups").items():
        if group not in named:
            choices.append(f"{group}={choice}")
        elif named[group] != choice or "run" not in saved:  # to repeat a command on resuming is not to choose anew
            del saved[group]
    ConfigStore.instance().store("run", saved, "saved", package="_global_")
    return [*choices, "saved=run"]


def _named(overrides: Sequence[str]) -> dict[str, str]:
    return dict(each.lstrip("+").partition("=")[::2] for each in overrides)


def _compose(command: str, overrides: list[str]) -> DictConfig:
    GlobalHydra.instance().clear()  # a job of Hydra's own main is composed again too
    with hydra.initialize_config_module("flowrl.conf", command, version_base="1.3"):
        return hydra.compose(command, overrides, return_hydra_config=True)


def without_hydra(config: DictConfig) -> DictConfig:
    return OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])


def to_settings(command: str, config: DictConfig) -> Any:
    return _checked(COMMANDS[command], without_hydra(config))


def _checked(kind: Any, node: DictConfig, prefix: str = "") -> Any:
    known = settings_of(kind)
    for key in node:  # Hydra lets a `+` or a file add a setting that nothing reads
        if key not in known:
            raise no_such_setting(f"{prefix}{key!s}", [prefix + name for name in known])
    values = {}
    for key in map(str, node):
        require(not OmegaConf.is_missing(node, key), f"Set {prefix}{key}.")
        value = node[key]
        if isinstance(value, DictConfig) and is_dataclass(inner := OmegaConf.get_type(value)):
            values[key] = _checked(inner, value, f"{prefix}{key}.")
        else:
            values[key] = OmegaConf.to_object(value) if OmegaConf.is_config(value) else value
    return checked(kind, values, prefix)
