"""The form of a checkpoint that stock lerobot loads in fp32, instead of rounding its expert to bf16."""

import tempfile
from pathlib import Path
from typing import Any

import torch

from flowrl.checkpoints.checkpoint import Checkpoint, backbone_files


def make_exact(checkpoint: Checkpoint) -> None:
    """Change what `checkpoint` will save. SmolVLA takes its dtypes from its backbone's config, so it gets its own."""
    config = checkpoint.policy.config
    if config.type != "smolvla":
        config.dtype = torch.float32
        if config.type == "groot":
            config.use_bf16 = False
        return
    model = checkpoint.policy.model
    backbone: Any = model.vlm_with_expert.config
    with tempfile.TemporaryDirectory() as scratch:
        fresh = type(backbone).from_pretrained(config.vlm_model_name)
        fresh.dtype = fresh.text_config.dtype = fresh.vision_config.dtype = torch.float32
        fresh.save_pretrained(scratch)
        model.vlm_with_expert.processor.save_pretrained(scratch)
        checkpoint.backbone_files = backbone_files(Path(scratch))
