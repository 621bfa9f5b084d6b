"""The tensors of a safetensors checkpoint, read one at a time, and written whole."""

import contextlib
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from flowrl.base.errors import FlowRLError, require
from flowrl.base.files import writing
from flowrl.checkpoints.locate import read_json

WEIGHTS = "model.safetensors"
RECOPY = "Copy or download the checkpoint again."


class StoredTensors(Mapping[str, Tensor]):
    """`source` is a file, or a folder with ``model.safetensors`` or its shards.

    A tensor comes in memory of its own, and the file is open only meanwhile, so its pages do not pile up in this
    process and it may be replaced later. Tied tensors that were stored once appear under each of their names.
    """

    def __init__(self, source: Path) -> None:
        self.source = source
        self.metadata: dict[str, str] = {}
        self._places: dict[str, tuple[Path, str]] = {}
        self.headers: dict[str, tuple[tuple[int, ...], str]] = {}
        """Each tensor's shape, and its dtype as safetensors names it."""
        for file in _files(source):
            with _open(file) as opened:
                keys = set(opened.keys())
                metadata = opened.metadata() or {}
                aliases = {alias: key for alias, key in metadata.items() if key in keys}
                for name, key in sorted(({key: key for key in keys} | aliases).items()):
                    name = name.replace("_orig_mod.", "")  # torch.compile's prefix
                    part = opened.get_slice(key)
                    self._places[name] = (file, key)
                    self.headers[name] = (tuple(part.get_shape()), part.get_dtype())
            self.metadata |= metadata

    def __getitem__(self, name: str) -> Tensor:
        return self.rows(name, None)

    def rows(self, name: str, which: slice | None) -> Tensor:
        file, key = self._places[name]
        with _open(file) as opened:
            return (opened.get_tensor(key) if which is None else opened.get_slice(key)[which]).clone()

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)


def write_tensors(folder: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, str] | None = None) -> None:
    """Write ``model.safetensors`` beside an existing ``config.json``."""
    packed = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with writing(folder / WEIGHTS):
        save_file(packed, folder / WEIGHTS, metadata={"format": "pt", **(metadata or {})})
    with contextlib.suppress(OSError):  # not every file system has permissions
        shutil.copymode(folder / "config.json", folder / WEIGHTS)  # safetensors makes its files private


def _files(source: Path) -> list[Path]:
    index = source / f"{WEIGHTS}.index.json"
    if index.is_file() and not (source / WEIGHTS).exists():
        shards = read_json(index).get("weight_map")
        if not isinstance(shards, dict):
            raise FlowRLError(f"{index} has no weight_map. {RECOPY}")
        return [source / Path(str(name)).name for name in sorted(set(shards.values()))]
    return [source if source.is_file() else source / WEIGHTS]


def _open(file: Path) -> Any:
    require(file.is_file(), f"{file} is missing. {RECOPY}")
    try:
        return safe_open(file, "pt")
    except (SafetensorError, OSError) as error:
        raise FlowRLError(f"{file} is truncated or damaged ({error}). {RECOPY}") from error
