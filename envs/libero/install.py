"""Makes sure that LIBERO has its files, before several processes look for them at once."""

import contextlib
import io
from pathlib import Path

from flowrl.base.errors import require, require_package


def fetch_scenes() -> None:
    """The first call on a machine downloads them from the hub."""
    said = io.StringIO()
    with contextlib.redirect_stdout(said):  # at a terminal, its first import would ask a question
        libero = require_package("libero.libero", "libero")
        scenes = Path(libero.get_assets_path())
    require(
        Path(libero.get_libero_path("bddl_files")).is_dir(),
        f"{libero.config_file} names the folders of a LIBERO that is gone. Delete that file.",
    )
    require(
        scenes.is_dir(),
        "LIBERO's scenes could not be downloaded. Reach the hub, or put a copy of them in ~/.cache/libero/assets. "
        + " ".join(said.getvalue().splitlines()[-1:]),
    )
