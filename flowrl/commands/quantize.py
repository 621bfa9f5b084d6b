"""The command `flowrl.quantize`."""

import hashlib
from dataclasses import dataclass

import numpy as np
import torch

from flowrl.base import devices, memory
from flowrl.base.errors import require
from flowrl.base.files import fresh_folder, staged, write_atomically
from flowrl.base.results import Result
from flowrl.checkpoints import nf4
from flowrl.checkpoints.locate import locate
from flowrl.checkpoints.tensors import StoredTensors
from flowrl.config.commands import QuantizeConfig
from flowrl.rewards.models.robometer import Robometer, RobometerScorer
from flowrl.rewards.scorer import score_episodes


@dataclass(frozen=True)
class Signature(Result):
    weights: str  # a digest of every tensor's bits
    progress: list[float]  # over a made-up clip, in the deterministic mode


def run(config: QuantizeConfig) -> Signature:
    device = devices.make_current(devices.choose_device(config.device, "device"))
    source = locate(config.path)
    require(not nf4.is_packed(StoredTensors(source)), f"{source} is in 4 bits already. Use it as reward.path.")
    folder = fresh_folder(config.dir, "checkpoints", "robometer_nf4")
    with staged(folder) as partial:
        robometer = Robometer.load(source, torch.device("cpu"))
        robometer.quantize(device)
        robometer.save(partial)
        exported = _signature(robometer)
        del robometer
        reloaded = _signature(Robometer.load(partial, device))
        for key, value in vars(exported).items():
            require(
                value == getattr(reloaded, key),
                f"The reloaded model differs in its {key}, so nothing was saved. Try device=cpu, or another "
                "bitsandbytes release.",
            )
        write_atomically(partial / "verification.json", exported.as_dict())
    size = sum(file.stat().st_size for file in folder.rglob("*")) / memory.GB
    print(f"Reloaded, its weights and its progress series are bit-identical. Saved {size:.2f} GB in {folder}")
    return exported


def _signature(robometer: Robometer) -> Signature:
    digest = hashlib.sha256()
    for name, tensor in sorted(nf4.tensors(robometer.model).items()):
        digest.update(f"{name} {tensor.dtype}".encode())
        digest.update(tensor.detach().cpu().flatten().view(torch.uint8).numpy().data)
    clip = {"front": np.random.default_rng(0).integers(0, 256, (3, 64, 64, 3), np.uint8)}
    (scores,) = score_episodes(RobometerScorer(robometer, 1), [clip], ["Pick up the cube."], deterministic=True)
    require(scores.finite, "The model gives NaN. Download it again.")
    return Signature(digest.hexdigest(), np.asarray(scores.progress).tolist())
