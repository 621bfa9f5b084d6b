"""Parses the YAML that users type, within limits, and without YAML 1.1's surprises."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from flowrl.base.errors import FlowRLError, require

HERE = "${config_dir}"
"""At the start of a path in a user's group, the folder that ``--config-dir`` names."""
MAX_BYTES = 100_000
MAX_DEPTH = 12
MAX_VALUES = 10_000  # with every alias written out
_TAG = "tag:yaml.org,2002:"


def read_as_text(file: Path) -> Any:
    """Every value stays text, or None, for a schema to convert. So a key `on` is no boolean, and `0176` no octal."""
    root = _parse(file)
    for node in _nodes(root, file):
        if isinstance(node, yaml.ScalarNode) and node.tag.removeprefix(_TAG) not in ("null", "merge"):
            node.tag = f"{_TAG}str"
    try:
        return yaml.SafeLoader("").construct_document(root)
    except yaml.YAMLError as error:
        raise _unreadable(file, error) from error


def normalised(file: Path) -> str:
    """The same document, for a loader that would read a leading zero as octal."""
    root = _parse(file)
    for node in _nodes(root, file):
        if isinstance(node, yaml.ScalarNode) and not node.style and re.fullmatch(r"[-+]?0\d+", node.value):
            node.tag = f"{_TAG}int"
            node.value = str(int(node.value))
    return yaml.serialize(root, allow_unicode=True)


def rebased(value: Any, homes: list[str], folder: str) -> Any:
    """Settings in which each path that lies in one of these `homes` lies in `folder` instead."""
    if isinstance(value, dict):
        return {key: rebased(inner, homes, folder) for key, inner in value.items()}
    if isinstance(value, list):
        return [rebased(inner, homes, folder) for inner in value]
    home = next((each for each in homes if isinstance(value, str) and value.startswith(f"{each}/")), None)
    return folder + value.removeprefix(home) if home else value


def _parse(file: Path) -> yaml.Node:
    require(file.stat().st_size <= MAX_BYTES, f"{file} has over {MAX_BYTES:,} bytes. Name a YAML file, or shorten it.")
    content = file.read_bytes().replace("\N{NO-BREAK SPACE}".encode(), b" ")  # as in text from a web page
    if colour := re.search(rb"colou?r\w*: +(#[0-9a-fA-F]{3,8})\b", content):
        code = colour[1].decode()
        raise FlowRLError(f"{file} has {code}, but in YAML a # begins a comment. Put it in quotes: '{code}'.")
    try:
        return yaml.compose(content, yaml.SafeLoader) or yaml.MappingNode(f"{_TAG}map", [])
    except yaml.reader.ReaderError as error:
        raise FlowRLError(f"{file} is not UTF-8 text. Save it as UTF-8.") from error
    except yaml.YAMLError as error:
        raise _unreadable(file, error) from error
    except RecursionError:
        raise _too_deep(file) from None


def _nodes(root: yaml.Node, file: Path) -> Iterator[yaml.Node]:
    waiting = [(root, 0)]
    for _ in range(MAX_VALUES):
        if not waiting:
            return
        node, depth = waiting.pop()
        if depth > MAX_DEPTH:
            raise _too_deep(file)
        yield node
        if isinstance(node, yaml.SequenceNode):
            waiting += [(child, depth + 1) for child in node.value]
        elif isinstance(node, yaml.MappingNode):
            _refuse_duplicates(node, file)
            waiting += [(child, depth + 1) for pair in node.value for child in pair]
    raise FlowRLError(f"{file} has over {MAX_VALUES:,} values, with its aliases written out. Shorten it.")


def _refuse_duplicates(mapping: yaml.MappingNode, file: Path) -> None:
    seen = set()
    for key, _ in mapping.value:
        if isinstance(key, yaml.ScalarNode):
            line = key.start_mark.line + 1
            require(key.value not in seen, f"{file} has a duplicate key, {key.value}, in line {line}. Remove one.")
            seen.add(key.value)


def _too_deep(file: Path) -> FlowRLError:
    return FlowRLError(f"{file} is nested over {MAX_DEPTH} deep, or an alias in it holds itself. Flatten it.")


def _unreadable(file: Path, error: Any) -> FlowRLError:
    place = f" in line {error.problem_mark.line + 1}" if error.problem_mark else ""
    return FlowRLError(
        f"{file} is not valid YAML{place}: {error.problem}. Indent with spaces, and quote text that has {{, : or #."
    )
