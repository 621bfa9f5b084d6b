"""From settings to an adapter, chosen by the checkpoint's own type."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch

from flowrl.adapters.base import Adapter
from flowrl.adapters.groot import GrootAdapter
from flowrl.adapters.pi import Pi0Adapter, Pi05Adapter
from flowrl.adapters.settings import PolicyConfig
from flowrl.adapters.smolvla.adapter import SmolVLAAdapter
from flowrl.base import devices
from flowrl.base.errors import require
from flowrl.checkpoints.checkpoint import Checkpoint, read_config
from flowrl.checkpoints.locate import locate

ADAPTERS: dict[str, type[Adapter]] = {
    "smolvla": SmolVLAAdapter,
    "pi0": Pi0Adapter,
    "pi05": Pi05Adapter,
    "groot": GrootAdapter,
}


def load_adapter(config: PolicyConfig, env_cameras: Collection[str] | None = None) -> Adapter:
    folder = locate(config.path, config.revision)
    return load_adapter_from(folder, read_config(folder), config, env_cameras)


def load_adapter_from(folder: Path, saved: Any, config: PolicyConfig, env_cameras: Collection[str] | None) -> Adapter:
    """`saved` is the folder's own config."""
    device = devices.make_current(devices.choose_device(config.device))
    require(saved.type in ADAPTERS, f"{folder} holds a {saved.type} policy. flowrl trains: {', '.join(ADAPTERS)}.")
    executed = config.n_action_steps or saved.n_action_steps
    require(executed <= saved.chunk_size, f"policy.n_action_steps can be at most the chunk size, {saved.chunk_size}.")
    checkpoint = Checkpoint.load(folder, device, config.cameras, env_cameras, config.stats, move=False, config=saved)
    checkpoint.own_n_action_steps = saved.n_action_steps
    checkpoint.policy.config.n_action_steps = executed
    if not config.stock_rounding:
        checkpoint.stock_dtypes = {}
    # Small sigmas magnify rounding, so the expert's matmuls may not drop to TF32.
    torch.set_float32_matmul_precision("highest")
    adapter = ADAPTERS[saved.type](checkpoint)
    stored_in_bf16 = any(tensor.dtype == torch.bfloat16 for tensor in checkpoint.stored.values())
    if config.backbone_dtype == "bfloat16" or (
        config.backbone_dtype == "auto" and stored_in_bf16 and devices.has_fast_bf16(device)
    ):
        adapter.use_bf16_backbone()
    adapter.move_to(device)  # only now, so that a card never holds the backbone in fp32 on the way
    adapter.uses_graphs = config.cuda_graphs and device.type == "cuda" and adapter.can_be_graphed()
    return adapter
