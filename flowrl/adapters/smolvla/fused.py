"""SmolVLA's forward pass over lerobot's own modules, without the work that stock repeats or throws away.

Rotary tables, masks and the cross-attention projections of the prefix are made once per decision; several denoising
steps run as one batch; padding tokens and empty cameras are skipped. Action tokens are causal, so the chunk may be cut
to any length.
"""

from typing import Any

import torch
from lerobot.policies.common.vla_utils import create_sinusoidal_pos_embedding
from lerobot.utils.constants import OBS_LANGUAGE_ATTENTION_MASK, OBS_LANGUAGE_TOKENS, OBS_STATE
from torch import Tensor
from torch.nn import functional as F

from flowrl.adapters.prefix import Prefix, masked_mean
from flowrl.adapters.smolvla.attention import attend, mask_bias, rotate, rotation
from flowrl.adapters.smolvla.layers import gated_mlp, heads, in_dtype, rms_norm
from flowrl.adapters.smolvla.linear import linear


def expert_layers(model: Any) -> dict[int, Any]:
    """The expert's layers, by the index of the backbone layer whose keys and values they read."""
    both = model.vlm_with_expert
    _, layers = both.get_model_layers([both.get_vlm_model().text_model, both.lm_expert])
    return {index: layer for index, layer in enumerate(layers) if layer is not None}


def encode(policy: Any, batch: dict[str, Any], images: list[Tensor]) -> Prefix:
    """Run the text layers on a preprocessed batch, and on each camera's tokens."""
    tokens, mask = _embed(policy, batch, images)
    text = policy.model.vlm_with_expert.get_vlm_model().text_model
    dtype = text.norm.weight.dtype
    attention = text.layers[0].self_attn
    visible = mask[:, None].repeat(1, mask.shape[1], 1)
    visible[:, :-1, -1] = False  # only the state token, which is last, sees the state
    bias = mask_bias(visible, attention.num_key_value_groups, dtype)
    turn = rotation(mask.cumsum(1) - 1, attention.head_dim)
    hidden = tokens[:, None]
    read = expert_layers(policy.model)
    keys = []
    values = []
    for index, layer in enumerate(text.layers):
        normed = rms_norm(layer.input_layernorm, hidden).to(dtype)
        query, key, value = (heads(layer, name, normed) for name in ("q_proj", "k_proj", "v_proj"))
        key, value = rotate(key, turn)[:, 0].transpose(1, 2), value[:, 0].transpose(1, 2)
        hidden = _finish(layer, hidden, attend(rotate(query, turn), (key, value), bias))
        if index in read:
            keys.append(key)
            values.append(value)
    features = masked_mean(rms_norm(text.norm, hidden[:, 0]), mask)
    return Prefix(torch.stack(keys, 1), torch.stack(values, 1), mask, features, batch[OBS_STATE].float())


def _embed(policy: Any, batch: dict[str, Any], images: list[Tensor]) -> tuple[Tensor, Tensor]:
    """The prefix tokens and their mask. Positions count real tokens only, so leaving padding out changes nothing."""
    model = policy.model
    both = policy.model.vlm_with_expert
    empty_cameras = min(policy.config.empty_cameras, len(policy.config.image_features) - len(images))
    state = model.state_proj(policy.prepare_state(batch))[:, None]
    scale = state.shape[-1] ** 0.5

    def special(ids: Tensor) -> list[Tensor]:
        if not model.add_image_special_tokens:
            return []
        return [both.embed_language_tokens(ids.to(state.device)).expand(len(state), -1, -1)]

    parts = []
    for seen in [[image * scale] for image in images] + [[]] * empty_cameras:
        parts += [*special(model.global_image_start_token), *seen, *special(model.image_end_token)]
    words = both.embed_language_tokens(batch[OBS_LANGUAGE_TOKENS]) * scale
    mask = F.pad(batch[OBS_LANGUAGE_ATTENTION_MASK].bool(), (sum(part.shape[1] for part in parts), 1), value=True)
    return torch.cat([*parts, words, state], dim=1), mask


class FusedVelocity:
    """The expert, bound to one prefix and one chunk length. Its layers compute in `dtype`, and the rest in fp32."""

    def __init__(self, model: Any, prefix: Prefix, length: int, dtype: torch.dtype = torch.float32) -> None:
        self._model = model
        self._dtype = dtype
        both = model.vlm_with_expert
        every = both.self_attn_every_n_layers
        self._layers = []
        for slot, (index, layer) in enumerate(expert_layers(model).items()):
            layer = layer if dtype == torch.float32 else in_dtype(layer, dtype)
            key, value = prefix.keys[:, slot].to(dtype), prefix.values[:, slot].to(dtype)
            crosses = "cross" in both.attention_mode and not (every > 0 and index % every == 0)
            if crosses:
                key = heads(layer, "k_proj", key.transpose(1, 2).flatten(2)).transpose(1, 2)
                value = heads(layer, "v_proj", value.transpose(1, 2).flatten(2)).transpose(1, 2)
            self._layers.append((layer, crosses, (key.contiguous(), value.contiguous())))

        positions = torch.arange(length, device=prefix.mask.device)[None]
        head_size = layer.self_attn.head_dim
        group = layer.self_attn.num_key_value_groups
        self._cross_turn = rotation(positions, head_size)
        self._self_turn = rotation(positions + prefix.mask.sum(1, keepdim=True), head_size)
        seen = prefix.mask[:, None]
        causal = (positions <= positions.T).expand(len(prefix), -1, -1)
        self._cross_bias = mask_bias(seen, group, dtype)
        self._self_bias = mask_bias(torch.cat([seen.expand(-1, length, -1), causal], dim=-1), group, dtype)

    def __call__(self, x: Tensor, t: Tensor) -> Tensor:
        hidden = self._embed(x, t).to(self._dtype)  # (B, S, positions, width)
        for layer, crosses, memory in self._layers:
            normed = rms_norm(layer.input_layernorm, hidden)
            query = heads(layer, "q_proj", normed)
            if crosses:
                attended = attend(rotate(query, self._cross_turn), memory, self._cross_bias)
            else:
                own = rotate(heads(layer, "k_proj", normed), self._self_turn), heads(layer, "v_proj", normed)
                attended = attend(rotate(query, self._self_turn), memory, self._self_bias, own)
            hidden = _finish(layer, hidden, attended)
        return self._model.action_out_proj(rms_norm(self._model.vlm_with_expert.lm_expert.norm, hidden.float()))

    def _embed(self, x: Tensor, t: Tensor) -> Tensor:
        model = self._model
        mixer = self._model.action_time_mlp_in
        width = mixer.out_features
        time = create_sinusoidal_pos_embedding(t, width, model.config.min_period, model.config.max_period, t.device)
        action_weight, time_weight = mixer.weight.split(width, dim=1)
        mixed = F.linear(model.action_in_proj(x), action_weight)
        mixed = mixed + F.linear(time.float(), time_weight, mixer.bias)[:, :, None]
        return model.action_time_mlp_out(F.silu(mixed))


def _finish(layer: Any, hidden: Tensor, attended: Tensor) -> Tensor:
    hidden = (linear(layer.self_attn.o_proj, attended) + hidden).to(attended.dtype)
    return hidden + gated_mlp(layer.mlp, rms_norm(layer.post_attention_layernorm, hidden))
