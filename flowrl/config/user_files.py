"""The folder of YAML files that a user names with ``--config-dir``, as a source for Hydra."""

import re
from pathlib import Path
from typing import Any

from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import OmegaConf

from flowrl.base.errors import require
from flowrl.base.yaml_files import normalised


class UserFiles(ConfigSource):
    """Hydra's own source misses a ``# @package`` line after a byte-order mark, a comment or a ``---``."""

    @staticmethod
    def scheme() -> str:
        return "user"

    def load_config(self, config_path: str) -> ConfigResult:
        file = self._file(config_path)
        content = normalised(file)
        header = re.search(r"^\s*#\s*@package\s+(\S+)", file.read_text(encoding="utf-8-sig"), re.MULTILINE)
        require(header or file.parent.name != "preset", f"Make `# @package _global_` the first line of {file}.")
        return ConfigResult(
            self.provider, self.full_path(), OmegaConf.create(content), {"package": header and header[1]}
        )

    def available(self) -> bool:
        return self.is_group("")

    def is_group(self, config_path: str) -> bool:
        return Path(self.path, config_path).is_dir()

    def is_config(self, config_path: str) -> bool:
        return self._file(config_path).is_file()

    def list(self, config_path: str, results_filter: ObjectType | None) -> Any:
        folder = Path(self.path, config_path)
        groups = [] if results_filter == ObjectType.CONFIG else [path.name for path in folder.glob("*/")]
        configs = [] if results_filter == ObjectType.GROUP else [path.stem for path in folder.glob("[!.]*.yaml")]
        return sorted({*groups, *configs})

    def _file(self, config_path: str) -> Path:
        return Path(self.path, f"{config_path.removesuffix('.yaml')}.yaml")
