"""Fits a lerobot reward classifier with a small encoder of its own. lerobot would train only the last two layers."""

import contextlib
import io
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.rewards.classifier.configuration_classifier import RewardClassifierConfig
from lerobot.rewards.classifier.modeling_classifier import Classifier
from lerobot.rewards.classifier.processor_classifier import make_classifier_processor
from torch import Tensor
from torch.nn import functional as F
from tqdm import trange
from transformers import ResNetConfig, ResNetModel

from flowrl.rewards.models.classifier import ENCODER

_BATCH = 64
_LR = 3e-3


def fit_classifier(images: Mapping[str, Tensor], labels: Tensor, steps: int, folder: Path, home: Path) -> None:
    """Train on (frames, 3, side, side) uint8 `images` by lerobot key, and save in `folder`, to be read at `home`."""
    model = _build({key: tuple(frames.shape[1:]) for key, frames in images.items()}, folder / ENCODER)
    sample = {key: frames[:: max(1, len(labels) // 256)] / 255 for key, frames in images.items()}
    stats = {
        key: {"mean": frames.mean((0, 2, 3))[:, None, None], "std": frames.std((0, 2, 3))[:, None, None] + 1e-3}
        for key, frames in sample.items()
    }
    pre, post = make_classifier_processor(model.config, stats)

    optimizer = torch.optim.AdamW(model.requires_grad_(True).train().parameters(), _LR, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / 20, 1 - step / steps))
    # Successful frames are few, so they are sampled as if there were at least a third of them.
    weights = torch.where(labels, max(1.0, (~labels).sum().item() / labels.sum().item() / 2), 1.0)
    for _ in (bar := trange(steps, desc="Training the classifier", mininterval=2)):
        rows = torch.multinomial(weights, _BATCH, replacement=True)
        batch = pre({key: frames[rows] / 255 for key, frames in images.items()})
        # `Classifier.predict` would run the encoders without gradients.
        features = [encoder(batch[key]) for key, encoder in zip(images, model.encoders.values(), strict=True)]
        loss = F.binary_cross_entropy_with_logits(
            model.classifier_head(torch.hstack(features))[:, 0], labels[rows].float()
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        bar.set_postfix(loss=f"{loss.item():.3f}", refresh=False)

    model.config.model_name = str(home.resolve() / ENCODER)
    model.eval().encoder.save_pretrained(folder / ENCODER)
    for part in (model, pre, post):
        part.save_pretrained(folder)


def _build(shapes: Mapping[str, tuple[int, ...]], encoder: Path) -> Any:
    """A ResNet with as many stages as bring the images down to the 4 x 4 feature map that lerobot assumes."""
    stages = int(math.log2(next(iter(shapes.values()))[-1] // 8))
    widths = [min(16 << stage, 64) for stage in range(stages)]
    config = ResNetConfig(embedding_size=16, hidden_sizes=widths, depths=[1] * stages, layer_type="basic")
    with contextlib.redirect_stderr(io.StringIO()):  # transformers' progress bars
        ResNetModel(config).save_pretrained(encoder)
        return Classifier(
            RewardClassifierConfig(
                input_features={key: PolicyFeature(FeatureType.VISUAL, shape) for key, shape in shapes.items()},
                model_name=str(encoder),
                num_cameras=len(shapes),
                hidden_dim=64,
                latent_dim=64,
            )
        )
