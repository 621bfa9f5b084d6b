"""lerobot's `embed_image`, in two parts: the vision encoder's first layers make the stem, and the others finish it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from flowrl.adapters.smolvla.attention import attend_to_all
from flowrl.adapters.smolvla.layers import heads
from flowrl.adapters.smolvla.linear import activated, linear
from flowrl.base.threads import side_by_side

_CPU_PATCHES = 1024  # at once, so that their activations stay in its caches


def stem(policy: Any, batch: dict[str, Any], layers: int | None) -> Tensor:
    """(B, cameras, patches, width), after so many layers, or after all. Empty cameras are left out."""
    vision = policy.model.vlm_with_expert.get_vlm_model().vision_model
    images, _ = policy.prepare_images(batch)
    present = sum(key in batch for key in policy.config.image_features)

    def begin(part: Tensor) -> Tensor:
        patches = torch.ones_like(part[:, 0, :: vision.patch_size, :: vision.patch_size], dtype=torch.bool)
        # The embeddings come out transposed, and every later residual would inherit those strides.
        hidden = vision.embeddings(part.to(vision.dtype), patches).contiguous()
        return _through(vision.encoder.layers[:layers], hidden)

    patches = images[0][0, 0].numel() // vision.patch_size**2
    return torch.stack([_in_parts(begin, camera, patches) for camera in images[:present]], dim=1)


def image_tokens(policy: Any, stem: Tensor, layers: int | None) -> list[Tensor]:
    """For each camera, from the stem of so many layers."""
    vlm = policy.model.vlm_with_expert.get_vlm_model()
    vision = vlm.vision_model
    rest = [] if layers is None else vision.encoder.layers[layers:]

    def finish(part: Tensor) -> Tensor:
        return vision.post_layernorm(_through(rest, part.to(vision.dtype)))

    return [vlm.connector(_in_parts(finish, camera, stem.shape[2])) for camera in stem.unbind(1)]


def _in_parts(function: Callable[[Tensor], Tensor], images: Tensor, patches: int) -> Tensor:
    at_once = max(1, _CPU_PATCHES // patches) if images.is_cpu else len(images)
    return torch.cat(side_by_side(function, images.split(at_once)))


def _through(layers: Any, hidden: Tensor) -> Tensor:
    for layer in layers:
        normed = layer.layer_norm1(hidden)
        attended = attend_to_all(*(heads(layer, name, normed) for name in ("q_proj", "k_proj", "v_proj")))
        hidden = hidden + linear(layer.self_attn.out_proj, attended)
        hidden = hidden + linear(layer.mlp.fc2, activated(layer.mlp, layer.layer_norm2(hidden)))
    return hidden
