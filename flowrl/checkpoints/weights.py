"""Reads weights and puts them into a model, refusing what stock lerobot would only warn about."""

from collections.abc import Iterable
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from flowrl.checkpoints.locate import read_json
from flowrl.errors import FlowRLError, require

WEIGHTS = "model.safetensors"
_RECOPY = "Copy or download the checkpoint again."


def weight_files(folder: Path) -> list[Path]:
    index = folder / f"{WEIGHTS}.index.json"
    if index.is_file() and not (folder / WEIGHTS).exists():
        return [folder / Path(name).name for name in sorted(set(read_json(index)["weight_map"].values()))]
    return [folder / WEIGHTS]


def read_weights(folder: Path) -> dict[str, Tensor]:
    """All tensors, as stored, in memory of their own: the file may be replaced while they are in use."""
    weights: dict[str, Tensor] = {}
    for file in weight_files(folder):
        require(file.is_file(), f"{file} is missing. {_RECOPY}")
        try:
            stored = load_file(file)
        except (SafetensorError, OSError) as error:
            raise FlowRLError(f"{file} is truncated or damaged ({error}). {_RECOPY}") from error
        weights |= {name.replace("_orig_mod.", ""): tensor.clone() for name, tensor in stored.items()}
    return weights


def install(model: nn.Module, weights: dict[str, Tensor], source: Path) -> None:
    """Give `model` exactly these weights, in fp32, so that nothing is rounded on the way in."""
    wanted = model.state_dict(keep_vars=True)
    problems = {
        "lacks": [name for name in wanted if name not in weights],
        "has unknown": [name for name in weights if name not in wanted],
        "has wrongly shaped": [
            name for name in weights if name in wanted and weights[name].shape != wanted[name].shape
        ],
    }
    for problem, names in problems.items():
        require(
            not names,
            f"{source / WEIGHTS} {problem} weights: {_some(names)}. It does not belong with this config.json and "
            f"backbone. {_RECOPY}",
        )
    broken = [name for name, tensor in weights.items() if not torch.isfinite(tensor).all()]
    require(not broken, f"{source / WEIGHTS} has NaN or infinite weights: {_some(broken)}. Use an earlier checkpoint.")
    for name, tensor in weights.items():
        wanted[name].data = tensor.float() if tensor.is_floating_point() else tensor


def merge_peft_adapter(model: nn.Module, folder: Path) -> nn.Module:
    try:
        from peft import PeftModel, get_peft_model_state_dict
    except ImportError:
        raise FlowRLError(f"{folder} is a PEFT adapter. Run `pip install 'lerobot[peft]'` to load it.") from None
    file = folder / "adapter_model.safetensors"
    require(file.is_file(), f"{file} is missing. {_RECOPY}")
    try:
        adapted = PeftModel.from_pretrained(model, folder, torch_device="cpu")
        absent = get_peft_model_state_dict(adapted).keys() ^ load_file(file).keys()
        require(not absent, f"{file} and adapter_config.json disagree about {_some(sorted(absent))}. {_RECOPY}")
        return adapted.merge_and_unload(safe_merge=True)
    except (SafetensorError, RuntimeError, ValueError) as error:
        raise FlowRLError(f"Cannot merge {file} into its base model ({error}). {_RECOPY}") from error


def _some(names: Iterable[str]) -> str:
    names = list(names)
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
