"""From ``key=value`` arguments to a command's settings, by Hydra."""

import contextlib
import dataclasses
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf

from flowrl.base.errors import FlowRLError, require
from flowrl.base.quick import no_such_setting
from flowrl.config.choices import CHOICES, choice_of
from flowrl.config.saved import saved_settings
from flowrl.config.user_files import UserFiles

_TEXT_KEYS = {
    *("policy.path", "policy.revision", "policy.stats", "run.dir", "reward.path", "env.instruction", "env.meshes"),
    *("path", "dir", "baseline", "a", "b", "backbone", "vlm", "dataset", "labels", "cache"),
    *("instruction", "repo_id", "shared", "expert", "env.task", "env.desk.table", "env.desk.backdrop", "demos.dataset"),
    *("task", "env.replays", "algo.demonstrations"),
}
_NO_BASE = re.compile(r"In '(env|noise|algo|reward)/.*object_type=(Env|Noise|Algo|Reward)Config\b", re.DOTALL)


def register(name: str, schema: type) -> None:
    """Tell Hydra a command's schema, and the choices of each group."""
    store = ConfigStore.instance()
    store.store(f"{name}_schema", schema)
    for group, choices in CHOICES.items():
        for option, choice in choices.items():
            node = {**choice.defaults, group: choice.settings(**choice.defaults.get(group, {}))}
            store.store(option, node, group, package="_global_")
    Plugins.instance().register(UserFiles)


def compose(name: str, arguments: Sequence[str], folder: str | None = None, job: int = 0) -> DictConfig:
    """``conf/NAME.yaml`` with these arguments. `folder` holds the user's own files, and `job` numbers a sweep's."""
    overrides = [_as_override(argument) for argument in arguments]
    named = dict(argument.lstrip("+").partition("=")[::2] for argument in arguments)
    is_full_size = named.get("preset") == "full_size"
    if is_full_size:  # what that stands for is settled below
        overrides.append("preset=twelve_gb")
    # What a group's settings mean depends on its choice, which may be still to come from a run.
    may_go_on = name == "export" or "run.resume" in named or (name in ("eval", "robustness") and "policy.path" in named)
    unchosen = tuple(f"++{group}." for group in CHOICES if may_go_on and group not in named)
    early = [override for override in overrides if not override.startswith(unchosen)]
    config = _compose(name, early, folder, job)
    saved = saved_settings(name, config)
    if is_full_size and saved:  # a run that is resumed has saved what it stood for when the run began
        overrides = [override for override in overrides if not override.startswith("preset=")]
    elif is_full_size:
        algorithm = CHOICES["algo"][choice_of("algo", OmegaConf.to_object(config.algo))]
        overrides.append(f"preset={algorithm.full_size_preset}")
    if not saved and early == overrides:
        return config
    if not saved:
        require(name != "export", "policy.path is not in a flowrl run, so name the env too: env=so101_pick, say.")
        return _compose(name, overrides, folder, job)
    for group, choice in saved.pop("groups").items():
        if group not in named:
            overrides.insert(0, f"{group}={choice}")
        elif named[group] != choice or "run" not in saved:  # to repeat a command on resuming is not to choose anew
            del saved[group]
    ConfigStore.instance().store("run", saved, "saved", package="_global_")
    return _compose(name, ["saved=run", *overrides], folder, job)


def _compose(name: str, overrides: list[str], folder: str | None, job: int) -> DictConfig:
    if folder is not None:
        require(os.path.isdir(folder), f"{folder} is not a folder. Name the one that holds your env/ or preset/.")
        overrides = [*overrides, f"hydra.searchpath=[{_quoted(f'user://{os.path.abspath(folder)}')}]"]
    with hydra.initialize_config_module("flowrl.conf", name, version_base="1.3"):
        try:
            config = hydra.compose(name, overrides, return_hydra_config=True)
        except HydraException as error:
            if base := _NO_BASE.search(str(error)):
                raise _builds_on_nothing(base[1]) from error
            raise
    config.hydra.job.num = config.hydra.job.id = job
    HydraConfig.instance().set_config(config)  # for ${hydra:...}
    return config


def to_settings(config: DictConfig, schema: type) -> Any:
    own = without_hydra(config)
    _refuse_unknown(own, schema)
    if missing := sorted(OmegaConf.missing_keys(own)):
        raise FlowRLError(f"Set {' and '.join(missing)}.")
    return OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(schema), own))


def _refuse_unknown(node: DictConfig, kind: Any, path: str = "") -> None:
    """Hydra lets a `+` or a file add a setting that nothing reads."""
    known = [field.name for field in dataclasses.fields(kind)]
    for key, value in node.items_ex(resolve=False):
        if key not in known:
            raise FlowRLError(no_such_setting(f"{path}{key!s}", [f"{path}{name}" for name in known]))
        if isinstance(value, DictConfig) and dataclasses.is_dataclass(inner := OmegaConf.get_type(value)):
            if (
                not path
                and key in CHOICES
                and all(inner is not choice.settings for choice in CHOICES[str(key)].values())
            ):
                raise _builds_on_nothing(str(key))
            _refuse_unknown(value, inner, f"{path}{key!s}.")


def _builds_on_nothing(group: str) -> FlowRLError:
    return FlowRLError(
        f"Your {group} file has to say what it builds on. Begin it with `defaults: [NAME, _self_]`, where NAME is one "
        f"of: {', '.join(CHOICES[group])}."
    )


def without_hydra(config: DictConfig) -> DictConfig:
    return OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])


def sweep(arguments: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """Every combination of the values that these arguments list."""
    return itertools.product(*map(_values, arguments))


def _values(argument: str) -> list[str]:
    key, _, value = argument.partition("=")
    is_prose = key.lstrip("+") in _TEXT_KEYS and ", " in value and value[0] not in "'\""
    with contextlib.suppress(HydraException):  # text that Hydra's grammar rejects is one value too
        override = OverridesParser.create().parse_override(argument)
        if override.is_sweep_override() and not is_prose:
            return [f"{key}={option}" for option in override.sweep_string_iterator()]
    return [argument]


def _as_override(argument: str) -> str:
    """Hydra's grammar rejects accents, and reads commas and brackets as syntax. Paths and prompts are plain text."""
    key, equals, value = argument.partition("=")
    if not equals or key.startswith("~"):
        return argument
    try:
        parsed = OverridesParser.create().parse_override(argument)
        quoted = value.startswith(("'", '"')) and not parsed.is_sweep_override()
        is_text = key.lstrip("+") in _TEXT_KEYS and not quoted and value not in ("", "null")
    except HydraException:
        is_text = key.lstrip("+") in _TEXT_KEYS or not value.startswith(("{", "["))
    if "." in key and not key.startswith("hydra."):  # whether it exists is checked afterwards, with a better message
        key = f"++{key.lstrip('+')}"
    return f"{key}={_quoted(value) if is_text else value}"


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()
