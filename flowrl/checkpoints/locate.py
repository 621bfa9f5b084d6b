"""From what a user names to the folder that holds a checkpoint."""

import functools
import json
import re
from pathlib import Path
from typing import Any

from flowrl.base.errors import FlowRLError, require

RL_STATE = "rl_state.pt"
# A model folder, a lerobot-train step, a lerobot-train run, its checkpoints folder, a flowrl run.
_LAYOUTS = (".", "pretrained_model", "checkpoints/last/pretrained_model", "last/pretrained_model", "last")
_HUB_ID = re.compile(r"(?P<repo>\w[\w.-]*/[\w.-]+)(@(?P<revision>.+))?")


def starter_folder() -> Path:
    return (Path(__file__).parents[1] / "so101_pick_starter").resolve()


def locate(path: str | Path | None, revision: str | None = None) -> Path:
    """`path` is a local folder, a hub id (``owner/name`` or ``owner/name@revision``), ``starter`` or None."""
    if path is None or (path == "starter" and not Path(path).exists()):
        return starter_folder()
    folder = Path(path).expanduser()
    if not folder.exists():
        folder = _download_checkpoint(str(path), revision)
    require(folder.is_dir(), f"{folder} is a file. Name the checkpoint's folder, the one that holds config.json.")
    for layout in _LAYOUTS:
        if (folder / layout / "config.json").is_file():
            return folder.resolve() if layout == "." else _published(folder / layout)
    # A lerobot-train run that was copied without its `last` link.
    steps = [step for step in folder.glob("checkpoints/*/pretrained_model") if step.parent.name.isdigit()]
    require(steps, f"{folder} holds no config.json. Name a checkpoint, or a lerobot-train or flowrl run folder.")
    return _published(max(steps, key=lambda step: int(step.parent.name)))


def _published(model: Path) -> Path:
    """Where a step also has averaged weights, lerobot evaluates and publishes those."""
    averaged = model.with_name(f"{model.name}_ema")
    return (averaged if (averaged / "config.json").is_file() else model).resolve()


@functools.cache
def _download_checkpoint(name: str, revision: str | None) -> Path:
    """Only the model that `locate` will choose, and not the other steps, optimisers and exports beside it."""
    root = download(name, revision, allow_patterns=["*config.json"])
    inside = "".join(f"{part}/" for part in locate(root).relative_to(root.resolve()).parts)
    wanted = [f"{inside}*.{suffix}" for suffix in ("json", "safetensors", "txt", "jinja", "model")]
    others = [
        f"{inside}{folder}/*"
        for folder in ("checkpoints", "steps", "looks", "demos", "env", "last", "best", "training_state", "onnx")
    ]
    return download(name, revision, allow_patterns=wanted, ignore_patterns=others)


def download(name: str, revision: str | None = None, **options: Any) -> Path:
    from huggingface_hub import snapshot_download

    hub = _HUB_ID.fullmatch(name)
    if hub is None:
        raise FlowRLError(f"{name} does not exist. Name an existing folder, or a hub id such as owner/name.")
    try:
        return Path(snapshot_download(hub["repo"], revision=hub["revision"] or revision, **options))
    except Exception as error:
        raise FlowRLError(
            f"{name} does not exist here, and the hub did not serve it ({type(error).__name__}). "
            "Check the name and the revision, and run `hf auth login` if it is private."
        ) from error


def read_json(file: Path) -> dict[str, Any]:
    try:
        content = json.loads(file.read_bytes())
    except (OSError, ValueError) as error:
        raise FlowRLError(f"Cannot read {file}: {error}. Correct or restore it.") from error
    require(isinstance(content, dict), f"{file} does not hold a JSON object. Correct or restore it.")
    return content


def find_run(checkpoint: Path) -> Path | None:
    """The run folder that a checkpoint lies in, if any. A copy may hold `last` as a folder instead of a link."""
    run = checkpoint.parent.parent if checkpoint.parent.name == "steps" else checkpoint.parent
    return run if (checkpoint / RL_STATE).is_file() and (run / "config.yaml").is_file() else None
