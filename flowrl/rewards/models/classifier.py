"""lerobot's reward classifier as a scorer."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from lerobot.processor import PolicyProcessorPipeline
from lerobot.rewards.classifier.modeling_classifier import Classifier
from torch import Tensor
from torch.nn import functional as F

from flowrl.base.errors import require
from flowrl.checkpoints.tensors import StoredTensors
from flowrl.rewards.models.loading import loading, read_reward_config
from flowrl.rewards.scorer import Moment, MomentScorer, camera_name

ENCODER = "encoder"  # where a classifier that brings its own encoder keeps it


class ClassifierScorer(MomentScorer):
    """`cameras` maps the classifier's camera names to the frames', where they differ."""

    def __init__(
        self,
        folder: Path,
        device: torch.device,
        batch_size: int,
        cameras: Mapping[str, str],
        trust_remote_code: bool = False,
    ) -> None:
        super().__init__(batch_size)
        config = read_reward_config(folder, "reward_classifier", trust_remote_code)
        require(config.num_classes == 2, f"{folder} tells {config.num_classes} classes apart. Train one with two.")
        if (folder / ENCODER).is_dir():
            config.model_name = str(folder / ENCODER)
        self._sizes = {
            key: feature.shape[1:] for key, feature in config.input_features.items() if len(feature.shape) == 3
        }
        names = [camera_name(key) for key in self._sizes]
        require(cameras.keys() <= set(names), f"reward.cameras names {list(cameras)}. Use the classifier's: {names}.")
        self._cameras = cameras
        self._device = device
        files = sorted(folder.glob("*_preprocessor.json"))
        require(files, f"{folder} has no preprocessor, so its normalisation is unknown. Copy the whole folder again.")
        with loading(folder):
            # lerobot's loader either ignores missing weights or, if strict, trips over the shared encoder's.
            self._model = Classifier(config).to(device).eval()
            self._model.load_state_dict(dict(StoredTensors(folder)))
            overrides = {"device_processor": {"device": str(device)}}
            self._pre = PolicyProcessorPipeline.from_pretrained(folder, files[0].name, overrides=overrides)

    def predict(self, moments: Sequence[Moment]) -> dict[str, Tensor]:
        batch = {}
        for key, size in self._sizes.items():
            camera = self._cameras.get(camera_name(key), camera_name(key))
            present = list(moments[0].frames)
            require(
                camera in present,
                f"The classifier needs the camera {camera!r}, but there are {present}. Map it with "
                f"'+reward.cameras={{{camera_name(key)}:{present[0]}}}'.",
            )
            images = np.stack([moment.frames[camera][moment.index] for moment in moments])
            batch[key] = to_input(torch.from_numpy(images).to(self._device), size)
        batch = self._pre(batch)
        return {"success": self._model.predict([batch[key] for key in self._sizes]).probabilities}


def to_input(images: Tensor, size: Sequence[int]) -> Tensor:
    """From (B, height, width, 3) uint8 to (B, 3, *size), from 0 to 1."""
    images = images.permute(0, 3, 1, 2) / 255
    if images.shape[2:] == tuple(size):
        return images
    return F.interpolate(images, tuple(size), mode="bilinear", antialias=True)
