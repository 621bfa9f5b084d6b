"""SmolVLA's forward pass over lerobot's own modules, without the work that stock repeats or throws away.

Attention is fused and never expands the key heads; rotary tables, masks and the cross-attention projections of the
prefix are made once per decision; several denoising steps run as one batch; padding tokens and empty cameras are
skipped. Action tokens are causal, so the chunk may be cut to any length.
"""

from typing import Any

import torch
from lerobot.policies.common.vla_utils import create_sinusoidal_pos_embedding
from lerobot.utils.constants import OBS_LANGUAGE_ATTENTION_MASK, OBS_LANGUAGE_TOKENS, OBS_STATE
from torch import Tensor
from torch.nn import functional as F

from flowrl.adapters.linear import activated, linear
from flowrl.adapters.prefix import Prefix, masked_mean

_ROPE_WAVELENGTH = 10_000  # lerobot's, whatever the backbone's config says
_CPU_PIXELS = 512 * 512
Rotation = tuple[Tensor, Tensor]


def expert_layers(model: Any) -> dict[int, Any]:
    """The expert's layers, by the index of the backbone layer whose keys and values they read."""
    both = model.vlm_with_expert
    _, layers = both.get_model_layers([both.get_vlm_model().text_model, both.lm_expert])
    return {index: layer for index, layer in enumerate(layers) if layer is not None}


def encode(policy: Any, batch: dict[str, Any]) -> Prefix:
    """Run the backbone on a preprocessed batch."""
    hidden, mask = _embed(policy, batch)
    text = policy.model.vlm_with_expert.get_vlm_model().text_model
    dtype = text.norm.weight.dtype
    tokens = mask.shape[1]
    visible = mask[:, None, None, :].repeat(1, 1, tokens, 1)
    visible[:, :, :-1, -1] = False  # only the state token, which is last, sees the state
    bias = _bias(visible, text.layers[0], dtype)
    rotation = _rotation(mask.cumsum(1) - 1, text.layers[0].self_attn.head_dim)
    read, keys, values = expert_layers(policy.model), [], []
    for index, layer in enumerate(text.layers):
        normed = _norm(layer.input_layernorm, hidden).to(dtype)
        query, key, value = (_heads(layer, name, normed) for name in ("q_proj", "k_proj", "v_proj"))
        key, value = _rotate(key, rotation).transpose(1, 2), value.transpose(1, 2)
        hidden = _finish(layer, hidden, _attend(_rotate(query, rotation), key, value, bias))
        if index in read:
            keys.append(key)
            values.append(value)
    features = masked_mean(_norm(text.norm, hidden), mask)
    return Prefix(torch.stack(keys, 1), torch.stack(values, 1), mask, features, batch[OBS_STATE].float())


def _embed(policy: Any, batch: dict[str, Any]) -> tuple[Tensor, Tensor]:
    """The prefix tokens and their mask. Positions count real tokens only, so leaving padding out changes nothing."""
    model, both = policy.model, policy.model.vlm_with_expert
    images, _ = policy.prepare_images(batch)
    present = sum(key in batch for key in policy.config.image_features)
    state = model.state_proj(policy.prepare_state(batch))[:, None]
    scale = state.shape[-1] ** 0.5

    def special(ids: Tensor) -> list[Tensor]:
        if not model.add_image_special_tokens:
            return []
        return [both.embed_language_tokens(ids.to(state.device)).expand(len(state), -1, -1)]

    parts = []
    for index, image in enumerate(images):
        seen = [_see(both.get_vlm_model(), image) * scale] if index < present else []
        parts += [*special(model.global_image_start_token), *seen, *special(model.image_end_token)]
    words = both.embed_language_tokens(batch[OBS_LANGUAGE_TOKENS]) * scale
    mask = F.pad(batch[OBS_LANGUAGE_ATTENTION_MASK].bool(), (sum(part.shape[1] for part in parts), 1), value=True)
    return torch.cat([*parts, words, state], dim=1), mask


def _see(vlm: Any, images: Tensor) -> Tensor:
    """lerobot's `embed_image`. A CPU takes a few images at a time, so that their activations stay in its caches."""
    vision, seen = vlm.vision_model, []
    at_once = max(1, _CPU_PIXELS // images[0, 0].numel()) if images.is_cpu else len(images)
    for part in images.to(vision.dtype).split(at_once):
        patches = torch.ones_like(part[:, 0, :: vision.patch_size, :: vision.patch_size], dtype=torch.bool)
        # The embeddings come out transposed, and every later residual would inherit those strides.
        hidden = vision.embeddings(part, patches).contiguous()
        for layer in vision.encoder.layers:
            hidden = hidden + layer.self_attn(layer.layer_norm1(hidden))[0]
            hidden = hidden + layer.mlp.fc2(activated(layer.mlp, layer.layer_norm2(hidden)))
        seen.append(vision.post_layernorm(hidden))
    return vlm.connector(torch.cat(seen))


class FusedVelocity:
    """The expert, bound to one prefix and one chunk length."""

    def __init__(self, model: Any, prefix: Prefix, length: int) -> None:
        self._model = model
        both = model.vlm_with_expert
        every = both.self_attn_every_n_layers
        self._layers = []
        for slot, (index, layer) in enumerate(expert_layers(model).items()):
            key, value = prefix.keys[:, slot].float(), prefix.values[:, slot].float()
            crosses = "cross" in both.attention_mode and not (every > 0 and index % every == 0)
            if crosses:
                key = _heads(layer, "k_proj", key.transpose(1, 2).flatten(2)).transpose(1, 2)
                value = _heads(layer, "v_proj", value.transpose(1, 2).flatten(2)).transpose(1, 2)
            self._layers.append((layer, crosses, key, value))

        positions = torch.arange(length, device=prefix.mask.device)[None]
        head_size = layer.self_attn.head_dim
        self._cross_rotation = _rotation(positions[None], head_size)
        self._self_rotation = _rotation((positions + prefix.mask.sum(1, keepdim=True))[:, None], head_size)
        seen = prefix.mask[:, None, None, :]
        causal = (positions <= positions.T).expand(len(prefix), 1, -1, -1)
        self._cross_bias = _bias(seen, layer, torch.float32)
        self._self_bias = _bias(torch.cat([seen.expand(-1, -1, length, -1), causal], dim=-1), layer, torch.float32)

    def __call__(self, x: Tensor, t: Tensor) -> Tensor:
        steps = x.shape[1]

        def per_step(tensor: Tensor) -> Tensor:
            return tensor[:, None].expand(-1, steps, *tensor.shape[1:])

        self_bias = per_step(self._self_bias).flatten(0, 1)
        hidden = self._embed(x, t)  # (B, S, positions, width)
        for layer, crosses, key, value in self._layers:
            normed = _norm(layer.input_layernorm, hidden)
            query = _heads(layer, "q_proj", normed)
            if crosses:  # all steps read the same keys, so they are simply more queries
                attended = _attend(_rotate(query, self._cross_rotation).flatten(1, 2), key, value, self._cross_bias)
            else:
                own_key = _rotate(_heads(layer, "k_proj", normed), self._self_rotation)
                key = torch.cat([per_step(key), own_key.transpose(2, 3)], dim=3).flatten(0, 1)
                value = torch.cat([per_step(value), _heads(layer, "v_proj", normed).transpose(2, 3)], dim=3)
                query = _rotate(query, self._self_rotation).flatten(0, 1)
                attended = _attend(query, key, value.flatten(0, 1), self_bias)
            hidden = _finish(layer, hidden, attended.view(*hidden.shape[:-1], -1))
        return self._model.action_out_proj(_norm(self._model.vlm_with_expert.lm_expert.norm, hidden))

    def _embed(self, x: Tensor, t: Tensor) -> Tensor:
        model, mixer = self._model, self._model.action_time_mlp_in
        width = mixer.out_features
        time = create_sinusoidal_pos_embedding(t, width, model.config.min_period, model.config.max_period, t.device)
        action_weight, time_weight = mixer.weight.split(width, dim=1)
        mixed = F.linear(model.action_in_proj(x), action_weight)
        mixed = mixed + F.linear(time.float(), time_weight, mixer.bias)[:, :, None]
        return model.action_time_mlp_out(F.silu(mixed))


def _norm(module: Any, hidden: Tensor) -> Tensor:
    return F.rms_norm(hidden, hidden.shape[-1:], module.weight.to(hidden.dtype), module.variance_epsilon)


def _heads(layer: Any, projection: str, hidden: Tensor) -> Tensor:
    return linear(getattr(layer.self_attn, projection), hidden).unflatten(-1, (-1, layer.self_attn.head_dim))


def _rotation(positions: Tensor, head_size: int) -> Rotation:
    exponents = (2 / head_size) * torch.arange(head_size // 2, dtype=torch.float32, device=positions.device)
    angles = positions[..., None, None] / _ROPE_WAVELENGTH**exponents
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([cos, cos], dim=-1), torch.cat([-sin, sin], dim=-1)


def _rotate(x: Tensor, rotation: Rotation) -> Tensor:
    cos, sin = rotation
    return torch.addcmul(x * cos, x.roll(x.shape[-1] // 2, dims=-1), sin).to(x.dtype)


def _bias(visible: Tensor, layer: Any, dtype: torch.dtype) -> Tensor:
    """An additive mask for `_attend`, from a boolean one of shape (B, 1, queries or 1, keys)."""
    bias = torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, -torch.inf)
    return bias if bias.shape[2] == 1 else bias.repeat_interleave(layer.self_attn.num_key_value_groups, dim=2)


def _attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
    """Query (B, T, heads, size) on key and value (B, key heads, P, size) gives (B, T, heads * size).

    The query heads that share a key head become extra query rows, which every fused kernel accepts with a mask.
    """
    length = query.shape[1]
    grouped = query.unflatten(2, (key.shape[1], -1)).transpose(1, 2).flatten(2, 3)
    attended = F.scaled_dot_product_attention(grouped, key, value, bias)
    return attended.unflatten(2, (length, -1)).transpose(1, 2).flatten(2).contiguous()


def _finish(layer: Any, hidden: Tensor, attended: Tensor) -> Tensor:
    hidden = (linear(layer.self_attn.o_proj, attended) + hidden).to(attended.dtype)
    mlp, normed = layer.mlp, _norm(layer.post_attention_layernorm, hidden)
    return hidden + linear(mlp.down_proj, mlp.act_fn(linear(mlp.gate_proj, normed)) * linear(mlp.up_proj, normed))
