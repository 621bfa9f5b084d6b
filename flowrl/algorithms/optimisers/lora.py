"""LoRA (https://arxiv.org/abs/2106.09685) for the backbone, merged after every phase of training.

Between phases the model is lerobot's own, with weights that stock lerobot loads unchanged. So playing, saving and
resuming need not know of LoRA, and the rank of the whole change can grow, as in https://arxiv.org/abs/2307.05695.
"""

import contextlib
from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from flowrl.adapters.base import Adapter
from flowrl.algorithms.optimisers.rounding import stochastically_rounded


class _LowRankLinear(nn.Module):
    def __init__(self, base: nn.Linear, rank: int, generator: torch.Generator) -> None:
        super().__init__()
        self.base = base
        device = base.weight.device
        bound = base.in_features**-0.5
        down = torch.empty(rank, base.in_features).uniform_(-bound, bound, generator=generator)
        self.down = nn.Parameter(down.to(device))
        self.up = nn.Parameter(torch.zeros(base.out_features, rank, device=device))

    @property
    def weight(self) -> Tensor:
        """lerobot reads its dtype."""
        return self.base.weight

    def forward(self, x: Tensor) -> Tensor:
        return self.base(x) + F.linear(F.linear(x, self.down.to(x.dtype)), self.up.to(x.dtype))


class LoRA:
    """Covers the backbone from its last `vision_layers` on, or all of it. An optimiser has to train its `factors`."""

    def __init__(self, adapter: Adapter, rank: int, seed: int, vision_layers: int | None = None) -> None:
        self._policy = adapter.policy
        self._stock_dtypes = adapter.checkpoint.stock_dtypes
        generator = torch.Generator().manual_seed(seed)
        linears = adapter.open_backbone_to_merges(vision_layers)
        self._layers = {name: _LowRankLinear(linear, rank, generator) for name, linear in linears.items()}
        self.factors = [factor for layer in self._layers.values() for factor in (layer.down, layer.up)]

    @contextlib.contextmanager
    def phase(self, rng: np.random.Generator) -> Iterator[None]:
        """Inside, the factors are part of the model. What they have learned by the end goes into its weights."""
        for name, layer in self._layers.items():
            self._policy.set_submodule(name, layer)
        try:
            yield
        finally:
            for name, layer in self._layers.items():
                self._policy.set_submodule(name, layer.base)
        self._merge(torch.Generator().manual_seed(int(rng.integers(2**31))))

    @torch.no_grad()
    def _merge(self, generator: torch.Generator) -> None:
        for name, layer in self._layers.items():
            dtype = self._stock_dtypes.get(f"{name}.weight", layer.weight.dtype)
            layer.weight.copy_(stochastically_rounded(layer.weight + layer.up @ layer.down, dtype, generator))
            layer.up.zero_()

    def state_dict(self) -> dict[str, Tensor]:
        """Between phases, the other factor is zero."""
        return {name: layer.down.detach() for name, layer in self._layers.items()}

    @torch.no_grad()
    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        for name, layer in self._layers.items():
            layer.down.copy_(state[name])
