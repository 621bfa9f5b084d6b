"""A tiny GR00T N1.7 for the toy env, built offline from lerobot's real classes."""

import torch
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.policies.factory import make_pre_post_processors
from lerobot.policies.groot.configuration_groot import GrootConfig
from lerobot.policies.groot.groot_n1_7 import GR00TN17, GR00TN17Config
from lerobot.policies.groot.modeling_groot import GrootPolicy

from qwen import write_qwen

BLOCKS = {"positional_embeddings": None, "num_attention_heads": 2, "dropout": 0.2, "final_dropout": True}
EXPERT = {"num_layers": 4, "attention_head_dim": 16, "output_dim": 32, "interleave_self_attention": True}


def save_groot(root, cameras=("top",)):
    """Its network predicts 8 positions, of which its fine-tuning taught 6, and 4 are executed."""
    torch.manual_seed(0)
    write_qwen(root / "qwen")
    sizes = {"max_state_dim": 8, "max_action_dim": 8}
    base = GR00TN17Config(
        model_name=str(root / "qwen"),
        backbone_embedding_dim=64,
        action_horizon=8,
        hidden_size=32,
        input_embedding_dim=32,
        num_inference_timesteps=3,
        diffusion_model_cfg=BLOCKS | EXPERT | {"norm_type": "ada_norm"},
        vl_self_attention_cfg=BLOCKS | {"num_layers": 1, "attention_head_dim": 32},
        **sizes,
    )
    GR00TN17(base, load_backbone_weights=False).save_pretrained(root / "base")
    images = {f"observation.images.{name}": PolicyFeature(FeatureType.VISUAL, (3, 64, 64)) for name in cameras}
    config = GrootConfig(
        base_model_path=str(root / "base"),
        input_features={"observation.state": PolicyFeature(FeatureType.STATE, (3,))} | images,
        output_features={"action": PolicyFeature(FeatureType.ACTION, (2,))},
        chunk_size=6,
        n_action_steps=4,
        use_bf16=False,
        device="cpu",
        **sizes,
    )
    policy = GrootPolicy(config)
    with torch.no_grad():  # as initialised, the expert's output would hardly depend on its input
        for weight in policy._groot_model.action_head.parameters():
            weight += 0.1 * torch.randn_like(weight)
    limits = {"observation.state": 3 * torch.ones(3), "action": 2 * torch.ones(2)}
    pre, post = make_pre_post_processors(config, dataset_stats={k: {"min": -v, "max": v} for k, v in limits.items()})
    (encoder,) = (step for step in pre.steps if hasattr(step, "model_name"))
    encoder.model_name = str(root / "qwen")
    encoder.image_target_size = encoder.image_crop_size = [64, 64]
    for part in (policy, pre, post):
        part.save_pretrained(root / "model")
    return root / "model"
