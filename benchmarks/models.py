"""The full-size policy for benchmarks and the opt-in tests, under an untrained expert."""

from pathlib import Path

import torch
from lerobot.policies.factory import make_pre_post_processors
from lerobot.policies.smolvla.modeling_smolvla import SmolVLAPolicy
from transformers import SmolVLMConfig

from flowrl.checkpoints.checkpoint import Checkpoint
from flowrl.checkpoints.locate import starter_folder
from flowrl.starter.model import small_smolvla, write_backbone

BACKBONE = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
TEXT_LAYER = {
    "hidden_size": 960,
    "intermediate_size": 2560,
    "num_attention_heads": 15,
    "num_key_value_heads": 5,
    "head_dim": 64,
}
SMOLVLA = {"num_vlm_layers": 16, "expert_width_multiplier": 0.75, "max_state_dim": 32, "max_action_dim": 32}


def full_size_checkpoint(pretrained: bool = False) -> Path:
    """Two 512 x 512 cameras and chunks of 50, of which 10 are executed. It is built once, and takes 0.9 GB.

    Time and memory do not depend on the weights, so the backbone is downloaded only if it has to be `pretrained`.
    """
    folder = Path.home() / ".cache/flowrl" / ("full_size" if pretrained else "full_size_random")
    if not (folder / "policy_postprocessor.json").exists():
        torch.manual_seed(0)
        backbone = BACKBONE if pretrained else _write_its_shape(folder / "backbone")
        policy = small_smolvla(
            backbone, image_size=512, chunk_size=50, n_action_steps=10, load_vlm_weights=pretrained, **SMOLVLA
        )
        policy.model.vlm_with_expert.vlm.bfloat16()
        save_for_the_so101(policy, folder)
    return folder


def save_for_the_so101(policy: SmolVLAPolicy, folder: Path) -> None:
    stats = Checkpoint.load(starter_folder(), torch.device("cpu")).processors.stats
    for part in (policy, *make_pre_post_processors(policy.config, dataset_stats=stats)):
        part.save_pretrained(folder)


def _write_its_shape(folder: Path) -> Path:
    write_backbone(folder, "bfloat16", image_size=512)
    config = SmolVLMConfig.from_pretrained(folder)
    config.scale_factor = 4
    config.vision_config.update({"hidden_size": 768, "intermediate_size": 3072, "patch_size": 16})
    config.vision_config.update({"num_hidden_layers": 12, "num_attention_heads": 12})
    config.text_config.update(TEXT_LAYER | {"num_hidden_layers": 16, "vocab_size": 49_280})
    config.save_pretrained(folder)
    return folder
