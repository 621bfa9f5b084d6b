"""The folder of YAML files that a user names with ``--config-dir``, as a source for Hydra."""

import re
from pathlib import Path

from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.plugins.config_source import ConfigResult
from omegaconf import OmegaConf

from flowrl.base.errors import require
from flowrl.base.files import literal_for_hydra
from flowrl.base.migrate import former_home
from flowrl.base.yaml_files import HERE, normalised, rebased
from flowrl.config.choices import CHOICES


class UserFiles(FileConfigSource):
    """Hydra's own source misses a ``# @package`` line after a byte-order mark, a comment or a ``---``."""

    @staticmethod
    def scheme() -> str:
        return "user"

    def load_config(self, config_path: str) -> ConfigResult:
        file = Path(self.path, self._normalize_file_name(config_path))
        group = file.parent.name
        content = OmegaConf.create(normalised(file))
        header = re.search(r"^\s*#\s*@package\s+(\S+)", file.read_text(encoding="utf-8-sig"), re.MULTILINE)
        require(header or group != "preset", f"Make `# @package _global_` the first line of {file}.")
        require(
            group not in CHOICES or any(base != "_self_" for base in OmegaConf.select(content, "defaults") or ()),
            f"{file} has to say what it builds on. Begin it with `defaults: [NAME, _self_]`, where NAME is one of: "
            f"{', '.join(CHOICES.get(group, ()))}.",
        )
        homes = [HERE, *filter(None, [literal_for_hydra(former_home(Path(self.path)))])]
        content = OmegaConf.create(rebased(OmegaConf.to_container(content), homes, literal_for_hydra(self.path)))
        return ConfigResult(self.provider, self.full_path(), content, {"package": header and header[1]})
