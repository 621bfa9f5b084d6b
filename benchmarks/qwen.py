"""Qwen3-VL and Robometer with random weights: the real architectures, tiny for tests or at the 4B model's size."""

from pathlib import Path
from typing import Any

import torch
from lerobot.rewards.robometer.configuration_robometer import ROBOMETER_SPECIAL_TOKENS, RobometerConfig
from lerobot.rewards.robometer.modeling_robometer import RobometerRewardModel
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import (
    PreTrainedTokenizerFast,
    Qwen2VLImageProcessor,
    Qwen3VLConfig,
    Qwen3VLProcessor,
    Qwen3VLVideoProcessor,
)
from transformers.initialization import no_init_weights

_NAMES = ("endoftext", "im_start", "im_end", "vision_start", "vision_end", "image_pad", "video_pad")
_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }} {% for part in message.content %}"
    "{% if part.type == 'text' %}{{ part.text }}{% else %}<|vision_start|><|{{ part.type }}_pad|><|vision_end|>"
    "{% endif %}{% endfor %}<|im_end|>{% endfor %}"
)
_TEXT = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads")
_VISION = ("hidden_size", "intermediate_size", "depth", "num_heads", "deepstack_visual_indexes")
# The values of _TEXT and _VISION, and the vocabulary.
SIZES: dict[str, Any] = {
    "tiny": ((64, 128, 2, 2, 1), (64, 128, 2, 2, [0]), 256 + len(_NAMES)),
    "4b": ((2560, 9728, 36, 32, 8), (1024, 4096, 24, 16, [5, 11, 17]), 151_669),
}


def write_qwen(folder: Path, size: str = "tiny") -> Qwen3VLConfig:
    """Write a config and a processor, whose tokenizer has a token per byte."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    bpe = Tokenizer(models.BPE({character: n for n, character in enumerate(alphabet)}, []))
    bpe.pre_tokenizer, bpe.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    bpe.add_special_tokens([f"<|{name}|>" for name in _NAMES])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=bpe, pad_token="<|endoftext|>", eos_token="<|im_end|>")
    pixels = {"patch_size": 16, "size": {"shortest_edge": 64 * 64, "longest_edge": 1 << 24}}
    processors = Qwen2VLImageProcessor(**pixels), tokenizer, Qwen3VLVideoProcessor(**pixels)
    Qwen3VLProcessor(*processors, chat_template=_TEMPLATE).save_pretrained(folder)

    text, vision, vocabulary = SIZES[size]
    rope = {"rope_type": "default", "rope_theta": 5e6, "mrope_section": [24, 20, 20], "mrope_interleaved": True}
    config = Qwen3VLConfig(
        text_config=dict(zip(_TEXT, text, strict=True), vocab_size=vocabulary, head_dim=128, rope_parameters=rope),
        vision_config=dict(zip(_VISION, vision, strict=True), out_hidden_size=text[0]),
        tie_word_embeddings=True,
        **{f"{name.removesuffix('_pad')}_token_id": bpe.token_to_id(f"<|{name}|>") for name in _NAMES[3:]},
    )
    config.save_pretrained(folder)
    return config


def write_robometer(folder: Path, base: Path, size: str = "tiny") -> None:
    """Write a Robometer as lerobot saves it, and its base model's processor in `base`."""
    vlm = write_qwen(base, size).to_dict()
    vlm["text_config"]["vocab_size"] += len(ROBOMETER_SPECIAL_TOKENS)
    with no_init_weights():
        model = RobometerRewardModel(RobometerConfig(base_model_id=str(base), vlm_config=vlm, device="cpu"))
    model.model.tie_weights()
    noise = torch.randn(1 << 24, generator=torch.Generator().manual_seed(0)).bfloat16()
    for n, weight in enumerate(model.requires_grad_(False).parameters()):
        for part in weight.view(-1).split(1 << 23):  # drawing four billion numbers would take minutes
            part.copy_(noise[997 * n :][: len(part)])
        weight.mul_(weight[0].numel() ** -0.5) if weight.ndim > 1 else weight.mul_(0.1).add_(0.5)
    model.save_pretrained(folder)
