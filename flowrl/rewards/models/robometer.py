"""Robometer: loading it from either of its two forms, saving the 4-bit one, and scoring."""

import copy
import logging
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from accelerate import init_empty_weights
from lerobot.rewards.robometer.modeling_robometer import ROBOMETER_FEATURE_PREFIX, RobometerRewardModel
from lerobot.rewards.robometer.processor_robometer import RobometerEncoderProcessorStep
from torch import Tensor, nn

from flowrl.base.errors import require, require_package
from flowrl.checkpoints import nf4
from flowrl.checkpoints.tensors import StoredTensors
from flowrl.rewards.models.loading import loading, read_reward_config
from flowrl.rewards.scorer import Moment, MomentScorer

PROCESSOR = "processor"
_EMBEDDINGS = "model.model.language_model.embed_tokens.weight"
_LM_HEAD = "model.lm_head.weight"

# lerobot's encoder sets off these two for every batch. Neither affects its output.
logging.getLogger("transformers.processing_utils").addFilter(lambda record: "processor_kwargs" not in str(record.msg))
warnings.filterwarnings("ignore", "`max_length` is ignored when `padding`")


@dataclass
class Robometer:
    model: Any
    encoder: Any

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> "Robometer":
        """Build on the meta device and take the stored tensors as they are, so that no weight is ever held twice."""
        require_package("qwen_vl_utils", "robometer")
        config = read_reward_config(folder, "robometer")
        stored = StoredTensors(folder)
        packed = nf4.is_packed(stored)
        with loading(folder):
            # lerobot's form lacks the rotary tables, so there the constructors have to compute them.
            with torch.device("meta") if packed else init_empty_weights(include_buffers=False):
                model = RobometerRewardModel(config)
            model.model.lm_head = nn.Identity()  # its logits take gigabytes, and nothing reads them
            if packed:
                nf4.install(model, stored, device)
            else:
                _install(model, stored, device)
            encoder = RobometerEncoderProcessorStep(
                base_model_id=str(folder / PROCESSOR) if packed else config.base_model_id,
                max_frames=None,  # it would keep only the last few
                use_multi_image=config.use_multi_image,
                use_per_frame_progress_token=config.use_per_frame_progress_token,
            )
        tokens = len(encoder._processor.tokenizer)
        rows = model.model.get_input_embeddings().num_embeddings
        require(tokens <= rows, f"{folder} embeds {rows} tokens, but its tokenizer has {tokens}. Restore its config.")
        return cls(model.requires_grad_(False).to(device).eval(), encoder)

    def quantize(self, device: torch.device) -> None:
        """Pack the backbone's linear layers, one at a time. The embeddings and the small heads stay as they are."""
        nf4.quantize(self.model.model, device)
        self.model.to(device).eval()

    def save(self, folder: Path) -> None:
        config = copy.copy(self.model.config)
        config.pretrained_path = None
        config.save_pretrained(folder)
        self.encoder._processor.save_pretrained(folder / PROCESSOR)
        nf4.save(self.model, folder)


def _install(model: nn.Module, stored: StoredTensors, device: torch.device) -> None:
    # Of two tied tensors, a file may keep either.
    tied = {} if _EMBEDDINGS in stored else {_EMBEDDINGS: _LM_HEAD}
    wanted = model.state_dict()
    unknown = stored.keys() - wanted.keys() - {_LM_HEAD}
    require(not unknown, f"{stored.source} has unknown weights, such as {sorted(unknown)[:1]}. Download it again.")
    state = {name: stored[tied.get(name, name)].to(device, like.dtype) for name, like in wanted.items()}
    model.load_state_dict(state, assign=True)


class RobometerScorer(MomentScorer):
    """As in Robometer's own evaluation, a frame's score is the last of those for frames spread over its past."""

    def __init__(self, robometer: Robometer, batch_size: int, camera: str | None = None, frames: int = 4) -> None:
        super().__init__(batch_size)
        self._robometer = robometer
        self._camera = camera
        self._frames = frames

    def predict(self, moments: Sequence[Moment]) -> dict[str, Tensor]:
        model = self._robometer.model
        samples = [(moment.history(self._camera, self._frames), moment.prompt) for moment in moments]
        batch = {
            ROBOMETER_FEATURE_PREFIX + key: value.to(model.model.device) if torch.is_tensor(value) else value
            for key, value in self._robometer.encoder.encode_samples(samples).items()
        }
        output = model.predict_progress(batch)
        return {"success": output.success_probability[:, -1], "progress": output.progress[:, -1]}
