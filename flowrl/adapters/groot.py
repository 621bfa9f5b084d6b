"""GR00T N1.7, through lerobot's own modules. Its time runs the other way, and its processors make other keys."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from lerobot.utils.constants import ACTION, OBS_STATE
from torch import Tensor

from flowrl.adapters.base import Adapter, to_batch
from flowrl.adapters.prefix import Encoded, Velocity, masked_mean
from flowrl.base.errors import require
from flowrl.checkpoints.checkpoint import Checkpoint
from flowrl.checkpoints.groot import packer_in

_ROUNDING = 1e-3  # of a time bucket, which keeps a step's time from falling into the bucket before


@dataclass(frozen=True)
class GrootPrefix(Encoded):
    tokens: Tensor  # (B, P, width)
    mask: Tensor  # (B, P), true on real tokens
    is_image: Tensor  # (B, P)
    state_token: Tensor  # (B, 1, the expert's width)
    embodiment: Tensor  # (B,)
    features: Tensor
    state: Tensor


class GrootAdapter(Adapter):
    model_name = "_groot_model"
    trained_modules = ("action_head.model", "action_head.action_encoder", "action_head.action_decoder")
    prefix_type = GrootPrefix

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        head = self.model.action_head
        require(
            head.config.use_alternate_vl_dit,
            "This GR00T attends to a prompt's padding (use_alternate_vl_dit=false), so its actions depend on the rest "
            "of the batch. Use a fine-tune of GR00T N1.7 as it was published.",
        )
        require(
            not self.config.use_relative_actions,
            "lerobot-eval cannot play a GR00T with relative actions. Use a checkpoint that was trained without them.",
        )
        self.steps = head.num_inference_timesteps
        self.length = head.action_horizon  # attention over the chunk goes both ways, so it cannot be cut
        self.padded_size = head.action_dim
        self.executed = self.config.n_action_steps = self.policy._resolve_action_queue_steps()

    @property
    def noise_shape(self) -> tuple[int, int]:
        return self.length, self.padded_size

    @property
    def learned_length(self) -> int:
        return min(self.length, packer_in(self.checkpoint.processors.pre).valid_action_horizon)

    def preprocess(
        self, observations: Mapping[str, np.ndarray], instructions: Sequence[str], actions: np.ndarray | None = None
    ) -> dict[str, Any]:
        pre = self.checkpoint.processors.pre
        batch = to_batch(observations, instructions, self.config, self.device)
        if actions is None:
            batch = pre(batch)
        else:
            batch = pre(batch | {ACTION: torch.from_numpy(actions)})
            batch[ACTION] = batch[ACTION][:, : actions.shape[1], : self.action_size]  # without the padding
        return batch | {OBS_STATE: batch["state"][:, -1, : observations[OBS_STATE].shape[1]]}

    def truncates_at(self, instruction: str, state: np.ndarray) -> int | None:
        return None

    def encode(self, batch: dict[str, Any]) -> GrootPrefix:
        head = self.model.action_head
        for_backbone, for_head = self.model.prepare_input(self.policy._filter_groot_inputs(batch, include_action=False))
        output = self.model.backbone(for_backbone)
        output["backbone_features"] = output.backbone_features.float()
        for_head["state"] = batch["state"].float()
        encoded = head._encode_features(output, for_head)
        return GrootPrefix(
            tokens=encoded.backbone_features.to(self.model.dtype),
            mask=output.backbone_attention_mask,
            is_image=output.image_mask,
            state_token=encoded.state_features,
            embodiment=for_head.embodiment_id,
            features=masked_mean(encoded.backbone_features, output.backbone_attention_mask),
            state=batch[OBS_STATE].float(),
        )

    def velocity(self, prefix: GrootPrefix) -> Velocity:
        head = self.model.action_head
        tokens = prefix.tokens.float()

        def one(x: Tensor, t: Tensor) -> Tensor:
            bucket = ((1 - t) * head.num_timestep_buckets + _ROUNDING).long()
            actions = head.action_encoder(x, bucket, prefix.embodiment)
            if head.config.add_pos_embed:
                actions = actions + head.position_embedding.weight[: x.shape[1]]
            hidden = head.model(
                hidden_states=torch.cat([prefix.state_token, actions], dim=1),
                encoder_hidden_states=tokens,
                timestep=bucket,
                image_mask=prefix.is_image,
                backbone_attention_mask=prefix.mask,
            )
            return -head.action_decoder(hidden, prefix.embodiment)[:, -x.shape[1] :]

        return lambda x, t: torch.stack(list(map(one, x.unbind(1), t.expand(len(x), -1).unbind(1))), dim=1)

    def use_bf16_backbone(self) -> None:
        self.model.backbone.bfloat16()
