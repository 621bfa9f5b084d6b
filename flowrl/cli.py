"""What the commands share: Hydra, and errors without tracebacks."""

import codecs
import contextlib
import logging
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from hydra.plugins.config_source import ConfigSource
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from flowrl import hardware
from flowrl.errors import FlowRLError

_TEXT_KEYS = {
    *("path", "dir", "baseline", "a", "b", "backbone", "dataset", "labels", "cache", "meshes", "stats"),
    *("instruction", "revision", "repo_id", "shared"),
}


def run(name: str, schema: type, command: Callable[[Any], object]) -> None:
    """Compose ``conf/NAME.yaml`` and the command line into a `schema`, and call `command` with it."""
    ConfigStore.instance().store(f"{name}_schema", schema)
    handler = logging.StreamHandler()
    logger = logging.getLogger("flowrl")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    hardware.keep_freed_memory()
    os.environ["HYDRA_FULL_ERROR"] = "1"  # makes Hydra raise errors instead of printing them
    _find_package_headers()
    sweeping = bool({"-m", "--multirun"} & set(sys.argv))
    sys.argv[1:] = [_quote_text(argument, sweeping) for argument in sys.argv[1:]]

    @hydra.main("pkg://flowrl.conf", name, version_base="1.3")
    def main(config: DictConfig) -> None:
        with _plain_errors():  # here too, or Hydra would put a line of its own first
            if missing := sorted(OmegaConf.missing_keys(config)):
                raise FlowRLError(f"Set {' and '.join(missing)}.")
            command(OmegaConf.to_object(config))

    with _plain_errors():
        main()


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


def _quote_text(argument: str, sweeping: bool) -> str:
    """Hydra's grammar rejects accents, and reads commas and brackets as syntax. Paths and prompts are plain text."""
    key, _, value = argument.partition("=")
    if key.rpartition(".")[2] not in _TEXT_KEYS or value in ("", "null"):
        return argument
    with contextlib.suppress(HydraException):
        (override,) = OverridesParser.create().parse_overrides([argument])
        if (sweeping and override.is_sweep_override()) or isinstance(override._value, QuotedString):
            return argument
    return f"{key}={QuotedString(value, Quote.single).with_quotes()}"


def _find_package_headers() -> None:
    """Hydra misses a ``# @package`` line after a byte-order mark or a ``---``, and misplaces the file's settings."""
    read_header = ConfigSource._get_header_dict

    def lenient(config_text: str) -> dict[str, str | None]:
        return read_header(config_text.removeprefix(codecs.BOM_UTF8.decode()).lstrip().removeprefix("---"))

    ConfigSource._get_header_dict = staticmethod(lenient)  # type: ignore[method-assign]
