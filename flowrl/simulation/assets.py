"""A file together with its assets: the meshes, textures and other MJCF that it names, if it is MJCF."""

import os
import shutil
from pathlib import Path
from xml.etree import ElementTree

from flowrl.base import files


def fingerprint(file: Path) -> str:
    return files.fingerprint(with_assets(file))


def copy(file: Path, folder: Path) -> Path:
    """The assets keep their places beside it."""
    originals = with_assets(file)
    top = Path(os.path.commonpath([each.parent for each in originals]))
    for each in originals:
        (folder / each.relative_to(top)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(each, folder / each.relative_to(top))
    return folder / originals[0].relative_to(top)


def with_assets(file: Path) -> list[Path]:
    found = [Path(os.path.abspath(file))]
    home = found[0].parent
    folders = [home]
    names: list[str] = []
    for each in found:  # which grows
        for element in ElementTree.parse(each).iter() if each.suffix.lower() == ".xml" else ():
            if element.tag == "compiler":
                folders += [home / value for key, value in element.items() if key.endswith("dir")]
            names += [value for key, value in element.items() if key.startswith("file")]
        named = (Path(os.path.abspath(folder / name)) for name in names for folder in (*folders, each.parent))
        found += [path for path in dict.fromkeys(named) if path.is_file() and path not in found]
    return found
