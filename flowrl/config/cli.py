"""What the commands share: their flags, and errors without tracebacks."""

import argparse
import contextlib
import functools
import logging
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import hydra
import yaml
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from flowrl.base import distributed, memory, threads
from flowrl.base.errors import FlowRLError, require
from flowrl.config import compose
from flowrl.config.choices import CHOICES


def run(name: str, schema: type, command: Callable[[Any], object]) -> None:
    """Compose ``conf/NAME.yaml`` and the command line into a `schema`, and call `command` with it."""
    os.environ.update(distributed.slurm_variables(dict(os.environ)))
    logger = logging.getLogger("flowrl")
    logger.handlers = [logging.StreamHandler()]
    logger.propagate = False
    logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    memory.keep_freed_memory()
    threads.fit_to_cores()
    compose.register(name, schema)
    flags, others = _parser(name).parse_known_intermixed_args()

    def call(config: DictConfig) -> None:
        with _plain_errors():  # here too, or Hydra's own main would put a line first
            command(compose.to_settings(config, schema))

    with _plain_errors():
        launcher = any(argument.lstrip("+~").startswith("hydra/") for argument in flags.settings)
        if others or launcher or flags.for_hydra or flags.cfg not in (None, "job"):
            os.environ["HYDRA_FULL_ERROR"] = "1"  # makes Hydra raise errors instead of printing them
            hydra.main("pkg://flowrl.conf", name, version_base="1.3")(call)()  # for its other flags, and launchers
            return
        for job, arguments in enumerate(compose.sweep(flags.settings) if flags.multirun else [flags.settings]):
            config = compose.compose(name, arguments, flags.config_dir, job)
            if flags.help:
                print(help_page(name, sys.modules["__main__"].__doc__, config), end="")
            elif flags.cfg:
                print(OmegaConf.to_yaml(compose.without_hydra(config)), end="")
            else:
                call(config)


def parse(name: str, schema: type, arguments: Sequence[str]) -> Any:
    """The settings that a command would run with."""
    compose.register(name, schema)
    flags, others = _parser(name).parse_known_intermixed_args(arguments)
    require(not others, f"Cannot use {' '.join(others)} here. Give settings, and --config-dir.")
    return compose.to_settings(compose.compose(name, flags.settings, flags.config_dir), schema)


def help_page(name: str, description: str | None, config: DictConfig) -> str:
    groups = [f"{group}: {', '.join(options)}" for group, options in CHOICES.items() if group in config]
    settings = OmegaConf.to_yaml(compose.without_hydra(config))
    return "\n".join([_parser(name, description).format_help(), *groups, "\n== Config ==", settings])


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
    parser.add_argument("-cd", "--config-dir", help="a folder with groups of your own, such as env/ or preset/")
    parser.add_argument("-c", "--cfg", help="print the settings instead of running")
    parser.add_argument("-cn", "-cp", dest="for_hydra", help=argparse.SUPPRESS)  # or they would be read as -c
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
