"""Answers `--help` and a misspelt setting at once, from `conf/index.json`. torch and lerobot take seconds to import."""

import difflib
import json
import re
import sys
from collections.abc import Iterable
from importlib import resources

INDEX = "index.json"


def answer(command: str) -> None:
    """Exits if it can answer, and otherwise leaves the arguments to the command itself."""
    known = json.loads(resources.files("flowrl.conf").joinpath(INDEX).read_bytes())[command]
    arguments = sys.argv[1:]
    if arguments in (["--help"], ["-h"]):
        print("\n".join(known["help"]))
        sys.exit(0)
    if any(
        argument.lstrip("+").startswith(("-", "hydra")) for argument in arguments
    ):  # a user's own folder may add groups
        return
    for argument in arguments:
        named = re.match(r"\+*([\w.]+)=", argument)
        if named and not _is_known(named[1], known["settings"]):
            print(f"error: {no_such_setting(named[1], known['settings'])}", file=sys.stderr)
            sys.exit(2)


def no_such_setting(key: str, settings: Iterable[str]) -> str:
    (nearest,) = difflib.get_close_matches(key, [name.removesuffix(".*") for name in settings], n=1, cutoff=0)
    return f"There is no setting {key}. The nearest is {nearest}; --help lists them all."


def _is_known(key: str, settings: list[str]) -> bool:
    """A name that ends in ``.*`` takes any keys below it."""
    open_ones = tuple(name.removesuffix("*") for name in settings if name.endswith("*"))
    return key.startswith(open_ones) or any(f"{name}.".startswith(f"{key}.") for name in settings)
