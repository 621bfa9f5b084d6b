"""A model with its linear layers in bitsandbytes' NF4, saved so that loading has nothing to compute."""

import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from flowrl.base.errors import require, require_package
from flowrl.checkpoints.tensors import StoredTensors, write_tensors

FORMAT_KEY = "flowrl_nf4"
FORMAT_VERSION = "1"
_STATE = ".quant_state.bitsandbytes__nf4"
_PARTS = (".absmax", ".quant_map", ".nested_absmax", ".nested_quant_map", _STATE)  # beside each packed weight
_BLOCK = 64  # weights that share a scale


def is_packed(stored: StoredTensors) -> bool:
    version = stored.metadata.get(FORMAT_KEY)
    require(
        version in (None, FORMAT_VERSION),
        f"{stored.source} has 4-bit format {version}, and this flowrl reads {FORMAT_VERSION}. Upgrade flowrl.",
    )
    return version is not None


def quantize(model: nn.Module, device: torch.device) -> None:
    bnb = _bitsandbytes()
    names = [
        name for name, module in model.named_modules() if type(module) is nn.Linear and not module.in_features % _BLOCK
    ]
    for name in names:
        weight = model.get_parameter(f"{name}.weight").data
        packed = bnb.nn.Params4bit(weight, blocksize=_BLOCK, compress_statistics=True, quant_type="nf4")
        _replace(model, name, packed.to(device))


def tensors(model: nn.Module) -> dict[str, Tensor]:
    """The state, and the buffers that a state dict leaves out, which a model built on the meta device lacks."""
    return model.state_dict() | dict(model.named_buffers())


def save(model: nn.Module, folder: Path) -> None:
    write_tensors(folder, tensors(model), {FORMAT_KEY: FORMAT_VERSION})


def install(model: nn.Module, stored: StoredTensors, device: torch.device) -> None:
    """Fill a model on the meta device."""
    bnb = _bitsandbytes()
    packed = packed_weights(stored)
    wanted = tensors(model)
    odd = wanted.keys() ^ (stored.keys() - helper_keys(stored))
    require(not odd, f"{stored.source} does not fit its config.json: see {sorted(odd)[:3]}. Export it again.")
    for name, like in wanted.items():
        path, _, attribute = name.rpartition(".")
        if name in packed:
            value = bnb.nn.Params4bit.from_prequantized(stored[name], _quant_state(stored, name), device=device)
            shape = value.quant_state.shape
            _replace(model, path, value)
        else:
            owner = model.get_submodule(path)
            value = stored[name].to(device)
            shape = value.shape
            trainable = isinstance(getattr(owner, attribute), nn.Parameter)
            setattr(owner, attribute, nn.Parameter(value, requires_grad=False) if trainable else value)
        require(shape == like.shape, f"{name} in {stored.source} does not fit its config.json. Export it again.")


def packed_weights(stored: StoredTensors) -> set[str]:
    return {name.removesuffix(_STATE) for name in stored if name.endswith(_STATE)}


def helper_keys(stored: StoredTensors) -> set[str]:
    return {name + part for name in packed_weights(stored) for part in _PARTS}


def unpacked_shape(stored: StoredTensors, name: str) -> tuple[int, ...]:
    return tuple(json.loads(stored[name + _STATE].numpy().tobytes())["shape"])


def unpack(stored: StoredTensors, name: str) -> Tensor:
    functional = _bitsandbytes().functional
    state = functional.QuantState.from_dict(_quant_state(stored, name), torch.device("cpu"))
    return functional.dequantize_4bit(stored[name], state).reshape(state.shape)


def _quant_state(stored: StoredTensors, name: str) -> dict[str, Tensor]:
    return {part[1:]: stored[name + part] for part in _PARTS if name + part in stored}


def _replace(model: nn.Module, name: str, weight: Any) -> None:
    old: Any = model.get_submodule(name)
    new = _bitsandbytes().nn.Linear4bit(old.in_features, old.out_features, False, quant_type="nf4", device="meta")
    new.weight = weight
    new.bias = old.bias
    new.quant_state = weight.quant_state
    new.support_avx512bf16_for_cpu = False  # on such a CPU, the first forward pass would repack the weights
    model.set_submodule(name, new)


def _bitsandbytes() -> Any:
    return require_package("bitsandbytes", "robometer")
