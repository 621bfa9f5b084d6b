"""Fresh SmolVLAs that a CPU can train: on a small backbone of their own, or on a pretrained one."""

from pathlib import Path
from typing import Any

import torch
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.policies.smolvla.configuration_smolvla import SmolVLAConfig
from lerobot.policies.smolvla.modeling_smolvla import SmolVLAPolicy
from lerobot.utils.constants import ACTION, OBS_IMAGES, OBS_STATE
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import (
    PreTrainedTokenizerFast,
    SmolVLMConfig,
    SmolVLMImageProcessor,
    SmolVLMProcessor,
    SmolVLMVideoProcessor,
)

from flowrl.base.errors import require

IMAGE_SIZE = 64
_CORPUS = ["Pick up the cube.", "Pick up the red cube.", "Pick up the blue cube.", "Put the cube in the bowl."]
_IMAGE_TOKENS = {
    "image_token": "<image>",
    "fake_image_token": "<fake_token_around_image>",
    "global_image_token": "<global-img>",
    "end_of_utterance_token": "<end_of_utterance>",
}


def write_backbone(folder: Path, dtype: str = "float32", image_size: int = IMAGE_SIZE) -> None:
    """Write what `vlm_model_name` has to point at: a config and a processor, without weights."""
    # Byte-level, so that any instruction can be spelled; the tasks' own words are one token each.
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=["<pad>", *_IMAGE_TOKENS.values()],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    bpe.train_from_iterator(_CORPUS, trainer)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=bpe, pad_token="<pad>", extra_special_tokens=_IMAGE_TOKENS)
    SmolVLMProcessor(SmolVLMImageProcessor(), tokenizer, SmolVLMVideoProcessor()).save_pretrained(folder)
    SmolVLMConfig(
        vision_config={
            "hidden_size": 64,
            "intermediate_size": 128,
            "num_hidden_layers": 1,
            "num_attention_heads": 2,
            "image_size": image_size,
            "patch_size": 8,
        },
        text_config={
            "model_type": "llama",
            "hidden_size": 96,
            "intermediate_size": 192,
            "num_hidden_layers": 3,
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
            "head_dim": 48,
            "vocab_size": len(tokenizer),
            "pad_token_id": 0,
            "dtype": dtype,
        },
        scale_factor=2,
        image_token_id=tokenizer.image_token_id,
        pad_token_id=0,
    ).save_pretrained(folder)


def small_smolvla(
    backbone: Path | str,
    cameras: tuple[str, ...] = ("front", "wrist"),
    state_size: int = 6,
    action_size: int = 6,
    image_size: int = IMAGE_SIZE,
    live_padding: bool = False,
    **options: Any,
) -> SmolVLAPolicy:
    """A freshly initialised policy. `options` are fields of `SmolVLAConfig`, such as `load_vlm_weights`."""
    image = PolicyFeature(FeatureType.VISUAL, (3, image_size, image_size))
    defaults = {
        "input_features": {OBS_STATE: PolicyFeature(FeatureType.STATE, (state_size,))}
        | {f"{OBS_IMAGES}.{camera}": image for camera in cameras},
        "output_features": {ACTION: PolicyFeature(FeatureType.ACTION, (action_size,))},
        "vlm_model_name": str(backbone),
        "num_vlm_layers": 3,
        "expert_width_multiplier": 0.67,
        "resize_imgs_with_padding": (image_size, image_size),
        "chunk_size": 16,
        "n_action_steps": 16,
        "max_state_dim": state_size,
        "max_action_dim": action_size,
        "device": "cpu",
        "push_to_hub": False,
    }
    policy = SmolVLAPolicy(SmolVLAConfig(**defaults | options))
    both = policy.model.vlm_with_expert
    require(both.expert_hidden_size % 2 == 0, f"The expert would be {both.expert_hidden_size} wide. Make that even.")
    if policy.config.load_vlm_weights:
        _scale_by_fan_in(both.lm_expert)
        # Nothing trains this projection, and at its usual size the state token is too quiet beside the others.
        torch.nn.init.normal_(policy.model.state_proj.weight)
        _favour_real_actions(policy.model.action_in_proj, policy.config.action_feature.shape[0], live_padding)
    else:
        _scale_by_fan_in(both)
        _initialise_embeddings(both.get_vlm_model())
    return policy


@torch.no_grad()
def _scale_by_fan_in(model: Any) -> None:
    """transformers' std of 0.02 suits wide networks. These narrow ones learn far sooner with fan-in scaling."""
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Linear):
            writes_residual = name.endswith(("o_proj", "out_proj", "down_proj", "fc2"))
            module.weight.normal_(0, module.in_features**-0.5 * (0.5 if writes_residual else 1))


@torch.no_grad()
def _favour_real_actions(projection: torch.nn.Linear, real: int, live_padding: bool) -> None:
    """The padded dimensions hold only noise, which would drown the real ones until the expert had learned that."""
    projection.weight[:, :real] *= (projection.in_features / real) ** 0.5
    if not live_padding:
        projection.weight[:, real:] = 0


@torch.no_grad()
def _initialise_embeddings(vlm: Any) -> None:
    vlm.vision_model.embeddings.position_embedding.weight.normal_(0, 0.3)
    vlm.text_model.embed_tokens.weight.normal_(0, 0.1)
    vlm.connector.modality_projection.proj.weight.mul_(0.1)  # lerobot multiplies image tokens by sqrt(width)
