"""The quick checks that a policy fits an env. `data/agreement.py` has those that concern its training data."""

import logging
import re
from typing import Any

import numpy as np
import torch

from flowrl.adapters.base import Adapter
from flowrl.base.errors import require
from flowrl.checkpoints.cameras import is_placeholder
from flowrl.checkpoints.dataset import TrainingData
from flowrl.data.agreement import compare_with_env, rounded
from flowrl.simulation.contract import STATE, EnvSpec

log = logging.getLogger(__name__)
_FAR = 25  # normalised state units: no start that a policy was trained on is anywhere near
_UNKNOWN = TrainingData()
_BASE_IMAGE = (256, 256)  # what smolvla_base declares, and so its fine-tunes, whatever they were trained on
_UNITS = "The units are plainly wrong. For an so101 env, set env.units to degrees, range or radians, as in the dataset."


def check_fit(adapter: Adapter, spec: EnvSpec, allow_small_images: bool = False, data: TrainingData = _UNKNOWN) -> None:
    """Refuse what cannot work. The cameras' names were matched when the checkpoint was loaded."""
    config = adapter.config
    others = [key for key in config.input_features if key not in config.image_features]
    require(others == [STATE], f"The checkpoint has no {STATE} among its inputs. Restore its config.json.")
    ours = (config.input_features[STATE].shape[0], adapter.action_size)
    theirs = (len(spec.first_state), len(spec.action_low))
    require(
        ours == theirs,
        f"The checkpoint has a state of {ours[0]} and an action of {ours[1]} numbers; the env has {theirs[0]} and "
        f"{theirs[1]}. Use the robot that it was trained on, or choose the state's parts with env=gym and env.state.",
    )
    require(spec.instruction, "The env has no instruction. Set env.instruction to the task of the training dataset.")
    for key, (height, width, _) in spec.cameras.items():
        if key in config.image_features:
            _check_image_size(adapter, key, (height, width), allow_small_images, data)
    _check_instruction(adapter, spec)
    _check_units(adapter, spec)
    compare_with_env("The policy's training data", data, spec)
    if warning := software_rendering_warning(spec.renderer, torch.cuda.is_available()):
        log.warning(warning)


def _input_size(config: Any) -> tuple[int, ...]:
    """What the model resizes its images to, if it does."""
    return tuple(getattr(config, "resize_imgs_with_padding", None) or getattr(config, "image_resolution", ()))


def trained_image_size(config: Any, data: TrainingData) -> tuple[int, int]:
    """As far as it can be known, the (height, width) at which to render for this policy."""
    cameras = [feature.shape[1:] for key, feature in config.image_features.items() if not is_placeholder(key)]
    height, width = max(data.image_sizes or cameras or [_BASE_IMAGE])
    side = max(_input_size(config), default=height)
    if data.image_sizes or height == width == side:
        return height, width
    if height == width > side:  # the model would only shrink it
        return side, side
    message = (
        "Rendering at %d x %d, as the checkpoint declares. A fine-tune declares its base's size, so if it was trained "
        "at another, set env.image_size, or name its dataset with policy.stats."
    )
    log.warning(message, height, width)
    return height, width


def _check_image_size(adapter: Adapter, key: str, size: tuple[int, int], allow_small: bool, data: TrainingData) -> None:
    declared = tuple(adapter.config.image_features[key].shape[1:])
    resized = _input_size(adapter.config)
    trained = max(data.image_sizes, default=declared)
    if size in (trained, *data.image_sizes):
        return
    sides = f"{key} is {trained[0]} x {trained[1]} in the checkpoint and {size[0]} x {size[1]} in the env."
    require(resized, f"{sides} This model does not resize: render at its size.")
    inherited = trained == _BASE_IMAGE and not data.image_sizes
    require(
        allow_small or inherited or max(size) >= min(max(trained), max(resized)),
        f"{sides} The policy would see a blur. Render at its size, or set policy.allow_small_images=true if it was "
        "in fact trained on images this small.",
    )
    log.warning("%s A fine-tune may declare its base's size. If not, check the aspect ratio and the sharpness.", sides)


def _check_instruction(adapter: Adapter, spec: EnvSpec) -> None:
    if re.fullmatch(r"[\w.:/-]+-v\d+", spec.instruction):
        message = "Warning: the instruction is the env's id, %r. Set it to the task of the training dataset."
        log.warning(message, spec.instruction)
    if tokens := adapter.truncates_at(spec.instruction, spec.first_state):
        log.warning("Warning: the tokenizer truncates the instruction at %d tokens. Shorten it.", tokens)


def _check_units(adapter: Adapter, spec: EnvSpec) -> None:
    observation = {key: np.zeros((1, *shape), np.uint8) for key, shape in spec.cameras.items()}
    normalised = adapter.preprocess(observation | {STATE: spec.first_state[None]}, [spec.instruction])[STATE][0]
    if "mean" in (stats := adapter.checkpoint.processors.stats.get(STATE, {})):
        require(
            not (normalised.abs() > _FAR).float().mean() > 0.3,
            f"The env starts at {rounded(spec.first_state)}, but the checkpoint's states are around "
            f"{rounded(stats['mean'].numpy())}. {_UNITS}",
        )
    typical = adapter.postprocess(torch.zeros(1, 1, adapter.action_size, device=adapter.device))[0, 0]
    span = spec.action_high - spec.action_low
    require(
        not np.mean((typical < spec.action_low - span) | (typical > spec.action_high + span)) > 0.3,
        f"The checkpoint's actions are around {rounded(typical)}, but the env takes {rounded(spec.action_low)} to "
        f"{rounded(spec.action_high)}. {_UNITS}",
    )


def software_rendering_warning(renderer: str | None, has_gpu: bool) -> str | None:
    if has_gpu and renderer and any(name in renderer.lower() for name in ("llvmpipe", "softpipe", "swrast")):
        return (
            f"This machine has a GPU, but frames are rendered in software ({renderer}). Install the driver's EGL "
            "library (libnvidia-gl on Ubuntu; in Docker, NVIDIA_DRIVER_CAPABILITIES=all), and set MUJOCO_GL=egl."
        )
    return None
