"""SmolVLA: the fused forward pass where it provably equals lerobot's, and lerobot's own otherwise."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from lerobot.policies.common.vla_utils import make_att_2d_masks
from lerobot.utils.constants import ACTION, OBS_LANGUAGE_ATTENTION_MASK, OBS_LANGUAGE_TOKENS, OBS_STATE
from torch import Tensor

from flowrl.adapters.base import Adapter, prefix_from_cache, stock_velocity
from flowrl.adapters.prefix import STEM, Prefix, PrefixWithStem, Velocity, masked_mean
from flowrl.adapters.smolvla import fused, vision
from flowrl.base.errors import require
from flowrl.checkpoints.cameras import is_placeholder
from flowrl.checkpoints.checkpoint import Checkpoint

log = logging.getLogger(__name__)
_VISION = "vlm_with_expert.vlm.model.vision_model"
_BF16_ERROR = 0.1  # of a chunk's length: far above rounding, and far below a wrong kernel


class SmolVLAAdapter(Adapter):
    trained_modules = (
        "vlm_with_expert.lm_expert",
        "action_in_proj",
        "action_out_proj",
        "action_time_mlp_in",
        "action_time_mlp_out",
    )
    backbone_modules = (
        _VISION,
        "vlm_with_expert.vlm.model.connector",
        "vlm_with_expert.vlm.model.text_model.layers",
        "state_proj",
    )

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        self.steps = self.config.num_steps
        self.length = self.executed  # action tokens are causal
        self.fused = True
        with self._or_stock_path("does not match this lerobot release"), torch.no_grad():
            self._stock_chunk = self._test_chunk(stock=True)
            torch.testing.assert_close(self._test_chunk(), self._stock_chunk, atol=1e-3, rtol=1e-3)

    def move_to(self, device: torch.device) -> None:
        """A GPU has other kernels than the CPU that the fused path was compared on."""
        super().move_to(device)
        if self.fused and device.type != "cpu":
            with self._or_stock_path(f"fails on {device}"):
                self._require_near_stock()

    def use_bf16_expert(self) -> None:
        """That takes other kernels again, backward too."""
        if not self.fused:
            return
        super().use_bf16_expert()
        try:
            self._require_near_stock()
        except Exception as error:
            self.expert_dtype = torch.float32
            log.warning("The expert fails in bf16, so it computes in fp32: %s", error)

    def _require_near_stock(self) -> None:
        with torch.enable_grad():
            chunk = self._test_chunk()
            (gradient,) = torch.autograd.grad(chunk.sum(), self.model.action_in_proj.weight)
        error = (chunk.detach() - self._stock_chunk).norm() / self._stock_chunk.norm()
        require(error < _BF16_ERROR, f"Its actions are off by {error:.0%}.")
        require(gradient.isfinite().all(), "Its gradient is not finite.")

    def can_be_graphed(self) -> bool:
        return self.fused

    def encode(self, batch: dict[str, Any]) -> Prefix:
        if self.config.adapt_to_pi_aloha:
            batch = batch | {OBS_STATE: self.policy._pi_aloha_decode_state(batch[OBS_STATE].clone())}
        if not self.fused:
            return self._stock_encode(batch)
        stem = batch[STEM] if STEM in batch else vision.stem(self.policy, batch, self.stem_layers)
        prefix = fused.encode(self.policy, batch, vision.image_tokens(self.policy, stem, self.stem_layers))
        return prefix if self.stem_layers is None else PrefixWithStem(**prefix.tensors(), stem=stem)

    def keep_a_stem(self, trained_layers: int) -> tuple[str, ...]:
        name = f"{_VISION}.encoder.layers"
        count = len(self.model.get_submodule(name))
        if trained_layers >= count:
            return ()
        require(self.fused, "lerobot's own forward pass cannot skip frozen layers. Set algo.lora_layers=null.")
        self.stem_layers = count - trained_layers
        # All that follows the vision encoder takes about as long as one of its layers.
        self.passes.share_after_stem = (trained_layers + 1) / (count + 1)
        return tuple(f"{name}.{index}" for index in range(self.stem_layers))

    def velocity(self, prefix: Prefix) -> Velocity:
        if self.fused:
            return fused.FusedVelocity(self.policy.model, prefix, self.length, self.expert_dtype)
        return stock_velocity(self.policy.model.denoise_step, prefix, self.config.chunk_size)

    def use_bf16_backbone(self) -> None:
        self.policy.model.vlm_with_expert.vlm.bfloat16()

    def target(self, batch: dict[str, Any]) -> Tensor:
        if self.config.adapt_to_pi_aloha:
            batch = batch | {ACTION: self.policy._pi_aloha_encode_actions_inv(batch[ACTION].clone())}
        return super().target(batch)

    def postprocess(self, chunk: Tensor) -> np.ndarray:
        return super().postprocess(self._to_robot(chunk))

    def _to_robot(self, chunk: Tensor) -> Tensor:
        return self.policy._pi_aloha_encode_actions(chunk.clone()) if self.config.adapt_to_pi_aloha else chunk

    def _stock_encode(self, batch: dict[str, Any]) -> Prefix:
        model = self.policy.model
        tokens, mask, blocks = model.embed_prefix(
            *self.policy.prepare_images(batch),
            batch[OBS_LANGUAGE_TOKENS],
            batch[OBS_LANGUAGE_ATTENTION_MASK],
            state=self.policy.prepare_state(batch),
        )
        (output, _), cache = model.vlm_with_expert.forward(
            attention_mask=make_att_2d_masks(mask, blocks),
            position_ids=mask.cumsum(1) - 1,
            inputs_embeds=[tokens, None],
            use_cache=True,
        )
        return prefix_from_cache(cache, mask, masked_mean(output, mask), batch[OBS_STATE])

    @contextlib.contextmanager
    def _or_stock_path(self, fault: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.fused = False
            log.warning("The fused SmolVLA path %s, so the slower stock path is used: %s", fault, error)

    def _test_chunk(self, stock: bool = False) -> Tensor:
        """Sampled from a made-up observation with a padded prompt."""
        generator = torch.Generator().manual_seed(0)
        shapes = {key: feature.shape for key, feature in self.config.input_features.items() if not is_placeholder(key)}
        batch = {key: torch.rand(1, *shape, generator=generator) for key, shape in shapes.items()}
        batch[OBS_LANGUAGE_TOKENS] = torch.tensor([[21, 22, 23, 0]])
        batch[OBS_LANGUAGE_ATTENTION_MASK] = batch[OBS_LANGUAGE_TOKENS] > 0
        batch = {key: tensor.to(self.device) for key, tensor in batch.items()}
        noise = torch.randn(1, *self.noise_shape, generator=generator).to(self.device)
        if stock:
            return self.policy.predict_action_chunk(batch, noise=noise)[:, : self.length].cpu()
        with torch.no_grad():
            prefix = self.encode(batch)
        velocity = self.velocity(prefix)
        x = noise[:, None, : self.length]
        for step in range(self.steps):
            x = self.step(x, velocity(x, torch.tensor([[1 - step / self.steps]], device=self.device)))
        return self._to_robot(x[:, 0, :, : self.action_size]).cpu()
