"""Keeps the weights at values that stock lerobot loads unchanged, so that what is trained is what will be played.

An optimiser's step is often far smaller than the gap between two bf16 numbers. So each weight has a remainder, in which
steps add up until the weight moves on to the next number. A remainder starts anywhere within its gap: then even the
smallest update moves a fair share of the weights, and survives on average.
"""

import contextlib
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor


class Rounding:
    def __init__(self, weights: Mapping[str, Tensor], dtypes: Mapping[str, torch.dtype]) -> None:
        self._weights = {name: weight.detach() for name, weight in weights.items() if name in dtypes}
        self._dtypes = dtypes
        self.remainders = {name: torch.zeros_like(weight) for name, weight in self._weights.items()}
        self.restart()

    def restart(self) -> None:
        """Take up weights that were set from outside."""
        self._round()
        generator = torch.Generator().manual_seed(0)
        for name, weight in self._weights.items():
            dtype = self._dtypes[name]
            remainder = self.remainders[name]
            gap = torch.finfo(dtype).eps * 2.0 ** (weight.cpu().frexp().exponent - 1)
            offset = (gap * (torch.rand(weight.shape, generator=generator) - 0.5)).to(weight.device)
            harmless = (weight + offset).to(dtype) == weight  # the gap below a power of two is narrower
            remainder.copy_(torch.where((remainder == 0) & harmless, offset, remainder))

    @contextlib.contextmanager
    def lifted(self) -> Iterator[None]:
        """Inside, the weights include their remainders, and may be changed by any amount."""
        for name, weight in self._weights.items():
            weight.add_(self.remainders[name])
        yield
        self._round()

    def _round(self) -> None:
        for name, weight in self._weights.items():
            rounded = weight.to(self._dtypes[name])
            torch.sub(weight, rounded, out=self.remainders[name])
            weight.copy_(rounded)


def stochastically_rounded(values: Tensor, dtype: torch.dtype, generator: torch.Generator) -> Tensor:
    """Each becomes one of its two neighbours in `dtype`, with the chances that keep it the same on average."""
    nearer = values.to(dtype)
    error = values - nearer
    farther = nearer.nextafter(torch.where(error > 0, torch.inf, -torch.inf).to(dtype))
    luck = torch.rand(values.shape, generator=generator).to(values.device)
    return torch.where(luck < error / (farther.float() - nearer), farther, nearer)
