"""TOPReward on one scale for all episodes. lerobot's own scorer rescales each to reach 1, failures too."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from lerobot.rewards.topreward.configuration_topreward import TOPRewardConfig
from lerobot.rewards.topreward.modeling_topreward import TOPRewardModel
from lerobot.rewards.topreward.processor_topreward import make_topreward_pre_post_processors
from torch import Tensor

from flowrl.checkpoints.locate import read_json
from flowrl.rewards.models.loading import loading, read_reward_config
from flowrl.rewards.scorer import Moment, MomentScorer


class TOPRewardScorer(MomentScorer):
    """`folder` holds a Qwen3-VL model, or a TOPReward config that names one."""

    def __init__(
        self, folder: Path, device: torch.device, batch_size: int, camera: str | None, frames: int, floor: float
    ) -> None:
        super().__init__(batch_size)
        self._camera = camera
        self._frames = frames
        self._floor = floor
        if read_json(folder / "config.json").get("model_type") == "qwen3_vl":
            config = TOPRewardConfig(vlm_name=str(folder), device="cpu")
        else:
            config = read_reward_config(folder, "topreward")
        config.device = str(device)
        config.max_frames = None
        with loading(folder):
            self._model = TOPRewardModel(config).to(device).eval()
            self._pre, _ = make_topreward_pre_post_processors(config)

    def predict(self, moments: Sequence[Moment]) -> dict[str, Tensor]:
        config = self._model.config
        videos = torch.from_numpy(np.stack([moment.history(self._camera, self._frames) for moment in moments]))
        batch = self._pre({config.image_key: videos, config.task_key: [moment.prompt for moment in moments]})
        log_probability = self._model.compute_log_probability(batch)
        return {"success": log_probability.exp(), "progress": (1 - log_probability / self._floor).clamp(0, 1)}
