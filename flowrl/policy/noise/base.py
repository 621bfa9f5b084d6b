"""A noise scheme turns some of the flow's Euler steps into Gaussians. It knows nothing of the model.

A step's noise is scored in an orthonormal basis over the executed positions. An *element* is one (step, mode, joint):
the unit that has a log-probability and a clipped ratio.

Independent noise is independent in any such basis too. A task feels only its slow modes, since servos filter the others
out. So the basis may leave those out: they are still played, but add no variance to the gradient.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

SIGMA_RANGE = 4.0  # a learned sigma stays within this factor of where it started
_QUIET = 0.2  # of the largest sigma. The score grows as 1 / sigma, so a quieter step would drown the others' gradient.


def flow_times(steps: int) -> Tensor:
    return torch.tensor([1 - step / steps for step in range(steps)])


class Noise(nn.Module):
    """Gaussian noise around the Euler step.

    Args:
        steps: K, the number of denoising steps.
        sigmas: For each noisy step, the starting rms of its noise per action, in normalised units.
        basis: (M, N) orthonormal rows.
        joints: A.
        learn: Whether the update may change sigma, per step and joint.
        independent: Whether every position gets noise of its own. Otherwise only the basis's modes get any.
    """

    initial: Tensor
    basis: Tensor
    times: Tensor
    scale: Tensor

    def __init__(
        self, steps: int, sigmas: dict[int, float], basis: Tensor, joints: int, learn: bool, independent: bool = False
    ) -> None:
        super().__init__()
        self.noisy_steps = sorted(sigmas)
        self.modes, self.positions = basis.shape
        self.joints = joints
        self.independent = independent
        self.sampled = self.positions if independent else self.modes  # numbers, for each step and joint
        self.replayed_steps = [
            n for n, step in enumerate(self.noisy_steps) if sigmas[step] >= _QUIET * max(sigmas.values())
        ]
        self.per_position = basis.equal(torch.eye(self.positions))
        self._dt = 1 / steps
        self.register_buffer("initial", torch.tensor([sigmas[step] for step in self.noisy_steps])[:, None])
        self.register_buffer("basis", basis)
        self.register_buffer("times", flow_times(steps)[self.noisy_steps])
        self.register_buffer("scale", torch.tensor(1.0))  # set by calibration and the schedule
        self.raw = nn.Parameter(torch.zeros(len(sigmas), joints), requires_grad=learn)

    def sigma(self) -> Tensor:
        """(noisy steps, A). The bounds are smooth, because a clamp would cut off the gradient."""
        return self.scale * self.initial * SIGMA_RANGE ** torch.tanh(self.raw)

    def forward(self, x: Tensor, v: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
        """From x and v (B, S, N, A) at steps `index` (B, S): the next x's mean, and the modes' std (B, S, 1, A)."""
        return x - self._dt * v, self.sigma()[index][:, :, None] * math.sqrt(self.positions / self.sampled)

    def spread(self, kick: Tensor) -> tuple[Tensor, Tensor]:
        """Sampled noise, by position and by mode."""
        return (kick, self.to_modes(kick)) if self.independent else (self.from_modes(kick), kick)

    def to_modes(self, x: Tensor) -> Tensor:
        return x if self.per_position else self.basis @ x

    def from_modes(self, modes: Tensor) -> Tensor:
        return modes if self.per_position else self.basis.T @ modes

    def counted_modes(self, executed: Tensor) -> Tensor:
        """(B, M): which modes reached the env, given how many of each chunk's actions were executed."""
        first_position = torch.arange(self.modes, device=executed.device) * self.per_position
        return first_position < executed[:, None]


def cosine_basis(modes: int, positions: int) -> Tensor:
    """The lowest rows of the orthonormal DCT-II: a constant offset, a tilt, a bend, and so on."""
    basis = torch.cos(math.pi * torch.arange(modes)[:, None] * (torch.arange(positions) + 0.5) / positions)
    return basis / basis.norm(dim=1, keepdim=True)


def scored_basis(modes: int | None, positions: int) -> Tensor:
    return torch.eye(positions) if modes is None else cosine_basis(min(modes, positions), positions)


def steps_with_noise(steps: int, last_step: bool) -> range:
    return range(steps if last_step else max(steps - 1, 1))


def geometric(steps: Sequence[int], first: float, last: float) -> dict[int, float]:
    """A sigma for each step, falling by a constant factor."""
    return {step: last * (first / last) ** (n / max(len(steps) - 1, 1)) for n, step in enumerate(reversed(steps))}
