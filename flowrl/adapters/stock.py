"""A checkpoint as `lerobot-eval` runs it: lerobot's own loader, dtypes, processors and sampling."""

import contextlib
import io
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from lerobot.configs import PreTrainedConfig
from lerobot.policies.factory import get_policy_class, make_pre_post_processors
from lerobot.policies.rtc.configuration_rtc import RTCConfig
from torch import Tensor

from flowrl.adapters.base import Adapter, to_batch
from flowrl.base.errors import FlowRLError, require
from flowrl.checkpoints.checkpoint import BACKBONE


class Guide(NamedTuple):
    """As lerobot names them."""

    prev_chunk_left_over: Tensor
    inference_delay: int
    execution_horizon: int


class StockPolicy:
    """Loads `folder`, which `adapter` has saved, and checks that the trained weights arrived."""

    def __init__(self, folder: Path, adapter: Adapter) -> None:
        self._device = adapter.device
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                config: Any = PreTrainedConfig.from_pretrained(folder, cli_overrides=[f"--device={self._device.type}"])
                config.compile_model = False
                if (folder / BACKBONE).is_dir():  # the folder may not be where its config expects to be read
                    config.vlm_model_name = str(folder / BACKBONE)
                self.policy = get_policy_class(config.type).from_pretrained(folder, config=config, strict=True)
            overrides = {"device_processor": {"device": config.device}}
            self._pre, self._post = make_pre_post_processors(config, folder, preprocessor_overrides=overrides)
        except (OSError, RuntimeError, ValueError) as error:
            raise FlowRLError(
                f"Stock lerobot cannot load this policy: {error}\nIt needs the backbone that config.json names, on "
                "disk or from the hub, and the memory for a second copy of the model."
            ) from error
        self.policy.requires_grad_(False)  # or real-time chunking, which turns gradients on, keeps every activation
        self.in_fp32 = all(weight.dtype == torch.float32 for weight in self.policy.parameters())
        loaded = self.policy.state_dict()
        lost = [name for name, ours in adapter.trained().items() if not ours.to(loaded[name]).equal(loaded[name])]
        require(not lost, f"Stock lerobot loaded other weights than were saved, such as {lost[:1]}. Save them again.")

    @classmethod
    def of(cls, adapter: Adapter) -> "StockPolicy":
        """The adapter's present weights, by way of a checkpoint in a temporary folder."""
        with tempfile.TemporaryDirectory() as folder:
            adapter.save(Path(folder))
            return cls(Path(folder), adapter)

    @torch.no_grad()
    def act(self, observations: Mapping[str, np.ndarray], instructions: Sequence[str], latent: Tensor) -> np.ndarray:
        """The executed actions (B, N, A) in env units, from the flow's initial noise (B, H, D)."""
        return self.whole_chunks(observations, instructions, latent)[1][:, : self.policy.config.n_action_steps]

    @torch.no_grad()
    def whole_chunks(
        self,
        observations: Mapping[str, np.ndarray],
        instructions: Sequence[str],
        latent: Tensor,
        guide: Guide | None = None,
    ) -> tuple[Tensor, np.ndarray]:
        """(B, H, A) twice: normalised, and in env units. With a `guide`, by lerobot's real-time chunking."""
        config = self.policy.config
        if guide and not (config.rtc_config and config.rtc_config.enabled):
            config.rtc_config = RTCConfig()  # without a guide it changes nothing
            self.policy.init_rtc_processor()
        batch = self._pre(to_batch(observations, instructions, config, self._device))
        with self._as_lerobot_eval_computes():
            chunk = self.policy.predict_action_chunk(batch, noise=latent, **guide._asdict() if guide else {})
        return chunk, self._post(chunk).float().cpu().numpy()

    @contextlib.contextmanager
    def _as_lerobot_eval_computes(self) -> Iterator[None]:
        """It lets a GPU's products drop to TF32, and follows the checkpoint's `use_amp`."""
        products = torch.backends.cuda.matmul
        before = products.allow_tf32
        products.allow_tf32 = True
        try:
            with torch.autocast(self._device.type) if self.policy.config.use_amp else contextlib.nullcontext():
                yield
        finally:
            products.allow_tf32 = before

    @property
    def precision(self) -> str:
        if self.policy.config.use_amp or getattr(self.policy.config, "use_bf16", False) or not self.in_fp32:
            return "16 bits"
        return "TF32" if self._device.type == "cuda" else "fp32"
