"""The full-size policy for benchmarks and the opt-in test: SmolVLA's real backbone under an untrained expert."""

from pathlib import Path

import torch
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.policies.factory import make_pre_post_processors
from lerobot.policies.smolvla.configuration_smolvla import SmolVLAConfig
from lerobot.policies.smolvla.modeling_smolvla import SmolVLAPolicy

from flowrl.checkpoints.checkpoint import Checkpoint
from flowrl.checkpoints.locate import starter_folder

BACKBONE = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"


def full_size_checkpoint() -> Path:
    """Two 512 x 512 cameras and chunks of 50, of which 10 are executed. It is built once, and takes 0.9 GB."""
    folder = Path.home() / ".cache/flowrl/full_size"
    if not (folder / "policy_postprocessor.json").exists():
        torch.manual_seed(0)
        image = PolicyFeature(FeatureType.VISUAL, (3, 512, 512))
        config = SmolVLAConfig(
            input_features={
                "observation.state": PolicyFeature(FeatureType.STATE, (6,)),
                "observation.images.front": image,
                "observation.images.wrist": image,
            },
            output_features={"action": PolicyFeature(FeatureType.ACTION, (6,))},
            vlm_model_name=BACKBONE,
            load_vlm_weights=True,
            n_action_steps=10,
            device="cpu",
        )
        stats = Checkpoint.load(starter_folder(), torch.device("cpu")).processors.stats
        for part in (SmolVLAPolicy(config), *make_pre_post_processors(config, dataset_stats=stats)):
            part.save_pretrained(folder)
    return folder
