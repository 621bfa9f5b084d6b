"""How closely stock lerobot's copy of a policy follows the one that was trained."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from flowrl.adapters.base import Adapter
from flowrl.adapters.stock import StockPolicy
from flowrl.base.results import Result
from flowrl.policy.flow import FlowRL
from flowrl.simulation.contract import STATE, Reset, Simulation


@dataclass(frozen=True)
class Survival(Result):
    weights_kept: float  # of those that RL changed, the share that are still changed
    share_kept: float  # the loaded update's projection on the real one, over the real one's length
    relative_error: float  # and its distance from it


def survival(before: dict[str, Tensor], exact: dict[str, Tensor], loaded: dict[str, Tensor]) -> Survival | None:
    """How the update that stock lerobot sees compares with the real one. None if nothing was learned."""
    sums = torch.zeros(5, dtype=torch.float64)
    for name, weight in exact.items():
        real = weight.double() - before[name].double()
        seen = loaded[name].double() - before[name].to(loaded[name].dtype).double()
        parts = (real != 0, (real != 0) & (seen != 0), real.square(), real * seen, (seen - real).square())
        sums += torch.stack([part.sum(dtype=torch.float64) for part in parts])
    changed, kept, length, along, error = sums.tolist()
    if not changed:
        return None
    return Survival(kept / changed, along / length, (error / length) ** 0.5)


@torch.no_grad()
def action_error(pool: Simulation, adapter: Adapter, stock: StockPolicy, env_seeds: range) -> float:
    """The largest difference between the two first chunks from these starts, in units of each joint's spread."""
    pool.send({slot: Reset(seed) for slot, seed in enumerate(env_seeds[: pool.slots])})
    reports = [report for _, report in sorted(pool.receive().items())]
    seen = {key: images[: len(reports)] for key, images in pool.images.items()}
    seen[STATE] = np.stack([report.state for report in reports])
    instructions = [report.instruction for report in reports]
    shape = (len(reports), *adapter.noise_shape)
    latent = torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(adapter.device)
    chunk, _ = FlowRL(adapter).sample(adapter.prefix_of(seen, instructions), latent[:, : adapter.length])
    ours = adapter.postprocess(chunk)
    spread = np.abs(adapter.postprocess(chunk + 1) - ours)
    return float(np.max(np.abs(stock.act(seen, instructions, latent) - ours) / spread))
