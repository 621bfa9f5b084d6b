"""What the commands share: Hydra's entry point, `--help`, and errors without tracebacks."""

import argparse
import atexit
import contextlib
import functools
import gc
import importlib
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

import hydra
import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from flowrl.base.errors import FlowRLError, require
from flowrl.config import compose, reference
from flowrl.config.arguments import overrides_of


def run(command: str) -> list[Any]:
    """Run ``flowrl/commands/COMMAND.py`` as the command line says. Returns what it gave, for each job of a sweep."""
    parser = _parser(command, sys.modules["__main__"].__doc__)
    flags, for_hydra = parser.parse_known_intermixed_args()
    results = []

    def job(_: DictConfig) -> None:
        with _plain_errors():
            given: Any = OmegaConf.to_container(HydraConfig.get().overrides, resolve=False)
            folders = [each for each in given["hydra"] if each.startswith("hydra.searchpath=")]
            config = compose.compose(command, [*given["task"], *folders])
            results.append(_call(command, compose.to_settings(command, config)))

    with _plain_errors():
        overrides = overrides_of(command, flags.settings, flags.config_dir, flags.multirun)
        if flags.help:
            print(parser.format_help(), reference.help_text(command), sep="")
        elif flags.cfg == "job" and not (for_hydra or flags.package):
            print(OmegaConf.to_yaml(compose.without_hydra(compose.compose(command, overrides))), end="")
        else:
            compose.register(command)
            os.environ["HYDRA_FULL_ERROR"] = "1"  # makes Hydra raise errors instead of printing them
            for_hydra += [f"--{name}={value}" for name in ("cfg", "package") if (value := getattr(flags, name))]
            sys.argv[1:] = [*["--multirun"] * flags.multirun, *for_hydra, *compose.first_pass(command, overrides)]
            hydra.main("pkg://flowrl.conf", command, version_base="1.3")(job)()
    return results


def parse(command: str, arguments: Sequence[str]) -> Any:
    """The settings that a command would run with."""
    flags, others = _parser(command).parse_known_intermixed_args(arguments)
    require(not others, f"Cannot use {' '.join(others)} here. Give settings, and --config-dir.")
    return compose.to_settings(
        command, compose.compose(command, overrides_of(command, flags.settings, flags.config_dir))
    )


def _call(command: str, settings: object) -> Any:
    module = _imported(f"flowrl.commands.{command}")  # and torch with it, now that the settings have been accepted
    from flowrl.base import distributed, memory, threads

    os.environ.update(distributed.slurm_variables(dict(os.environ)))
    logger = logging.getLogger("flowrl")
    logger.handlers = [logging.StreamHandler()]
    logger.propagate = False
    logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    memory.keep_freed_memory()
    threads.fit_to_cores()
    return module.run(settings)


@functools.cache
def _imported(name: str) -> ModuleType:
    """lerobot's imports make millions of objects that last. The garbage collector would spend seconds on them."""
    atexit.register(gc.unfreeze)  # or triton reports leaks
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        gc.freeze()
        gc.enable()


def _parser(name: str, description: str | None = None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        f"python -m flowrl.{name}",
        "%(prog)s [options] [key=value ...]",
        description=description,
        formatter_class=functools.partial(argparse.HelpFormatter, width=120),
        add_help=False,
        allow_abbrev=False,
    )
    parser.add_argument("settings", nargs="*", metavar="key=value")
    parser.add_argument("-h", "--help", action="store_true", help="show this, and all settings")
    parser.add_argument("-m", "--multirun", action="store_true", help="run every combination, as in seed=0,1,2")
    parser.add_argument("-p", "--package", help=argparse.SUPPRESS)  # Hydra's, whose value is no setting
    parser.add_argument("-cd", "--config-dir", help="a folder with groups of your own, such as env/ or preset/")
    parser.add_argument("-c", "--cfg", help="with job, print the settings instead of running")
    return parser


@contextlib.contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except FlowRLError as error:
        _fail(str(error))
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        detail = f"\n{error.__cause__}" if error.__cause__ and str(error.__cause__) not in str(error) else ""
        _fail(f"{error}{detail}\nCorrect this setting; --help lists them all.".lstrip())
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    except UnicodeDecodeError as error:
        _fail(f"A file is not UTF-8 text ({error}). Save your YAML files as UTF-8.")
    except OSError as error:
        _fail(f"{error}. Check the path, its permissions and the free disk space.")


def _fail(message: str) -> None:
    print(f"error: {message}", file=sys.stderr)
    raise SystemExit(2)
