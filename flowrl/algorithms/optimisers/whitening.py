"""Muon, as if each layer's inputs were uncorrelated. It fits a narrow expert to its labels in about half the steps.

Most of an input's variance lies in a few directions, which limit the step in all the others. As in Shampoo
(https://arxiv.org/abs/1802.09568), the gradients tell the inputs' covariance.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.linalg import solve_triangular

from flowrl.algorithms.optimisers.muon import Muon, orthogonalise
from flowrl.base.products import product

_MOST_INPUTS = 512  # factorising a larger covariance takes longer than it saves
_DECAY = 0.99
_DAMPING = 0.01  # of the mean variance
_LONGER = 4  # than Muon's step, since most of this one lies where the inputs are small


class WhitenedMuon(Muon):
    def _move(self, weights: Sequence[Any], averages: Sequence[Tensor], size: float, taken: Tensor) -> None:
        shape = weights[0].shape
        if shape[1] > _MOST_INPUTS or taken.is_mps:  # which may lack these factorisations
            super()._move(weights, averages, size, taken)
            return
        roots = _damped_roots(torch.stack([self._covariance(weight, taken) for weight in weights]))
        whitened = solve_triangular(roots.mT, torch.stack(list(averages)), upper=True, left=False)
        directions = solve_triangular(roots, torch.stack(orthogonalise(whitened.unbind())), upper=False, left=False)
        for weight, direction in zip(weights, directions, strict=True):
            length = taken * min(shape) ** 0.5 / direction.norm().clamp_min(1e-12)  # an orthogonal matrix's
            weight.addcmul_(direction, length, value=_LONGER * size)

    def _covariance(self, weight: Any, taken: Tensor) -> Tensor:
        """Of its inputs, up to a factor."""
        state = self.state[weight]
        if "covariance" not in state:
            state["covariance"] = weight.new_zeros(weight.shape[1], weight.shape[1])
        by_input = torch.where(taken.bool(), weight.grad, 0).T
        return state["covariance"].lerp_(product(by_input, by_input), taken * (1 - _DECAY))


def _damped_roots(covariances: Tensor) -> Tensor:
    """Cholesky's, at a mean variance of 1."""
    scaled = covariances / covariances.diagonal(dim1=1, dim2=2).mean(1).clamp_min(1e-30)[:, None, None]
    scaled.diagonal(dim1=1, dim2=2).add_(_DAMPING)
    return torch.linalg.cholesky_ex(scaled).L
