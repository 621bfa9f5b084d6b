"""FlowRL: a flow-matching policy made stochastic, so that its actions have a likelihood."""

import torch
from torch import Tensor
from torch.distributions import Normal

from flowrl.adapters.base import Adapter
from flowrl.adapters.prefix import Encoded
from flowrl.policy.chain import Chain, Sample
from flowrl.policy.graphs import Graphs
from flowrl.policy.noise.base import Noise, flow_times


class FlowRL:
    """An adapter's velocity field, integrated with a noise scheme on the executed positions and real dimensions."""

    def __init__(self, adapter: Adapter, noise: Noise | None = None) -> None:
        noise = noise or Noise(adapter.steps, {}, torch.eye(adapter.executed), adapter.action_size, learn=False)
        self.adapter = adapter
        self.noise = noise.to(adapter.device)
        self.graphs = Graphs(adapter.device) if adapter.uses_graphs else None
        self._times = flow_times(adapter.steps).to(adapter.device)
        self._indices = torch.arange(len(noise.noisy_steps), device=adapter.device)
        self.latent_shape = (adapter.length, adapter.padded_size)
        self.eps_shape = (len(noise.noisy_steps), noise.sampled, noise.joints)

    def sample(self, prefix: Encoded, latent: Tensor, eps: Tensor | None = None) -> Sample:
        """Denoise `latent` (B, *latent_shape) into a normalised chunk (B, N, A).

        `eps` (B, *eps_shape) is the standard normal noise to explore with. Without it, this is the policy's own
        sampling, and there is no chain.
        """
        if self.graphs:
            return self.graphs.run(self.sample_eagerly, prefix, latent, eps)
        return self.sample_eagerly(prefix, latent, eps)

    @torch.no_grad()
    def sample_eagerly(self, prefix: Encoded, latent: Tensor, eps: Tensor | None = None) -> Sample:
        velocity = self.adapter.velocity(prefix)
        x = latent[:, None]
        links: list[tuple[Tensor, ...]] = []
        for step in range(self.adapter.steps):
            v = velocity(x, self._times[None, step : step + 1])
            following = self.adapter.step(x, v)
            if eps is not None and step in self.noise.noisy_steps:
                at = slice(len(links), len(links) + 1)
                index = self._indices[at].expand(len(x), 1)
                mean, std = self.noise(self._real(x), self._real(v), index)
                by_position, by_mode = self.noise.spread(std * eps[:, at])
                modes = self.noise.to_modes(mean)
                self._real(following).copy_(mean + by_position)
                links.append((x, modes + by_mode, modes, std, index))
            x = following
        chain = Chain(*(torch.cat(column, dim=1) for column in zip(*links, strict=True))) if links else None
        return self._real(x)[:, 0], chain

    def transition(self, prefix: Encoded, chain: Chain) -> tuple[Tensor, Normal]:
        """Replay a chain's steps under the present weights: their means (B, S, N, A), and their modes' Gaussian."""
        v = self.adapter.velocity(prefix)(chain.x, self.noise.times[chain.index])
        mean, std = self.noise(self._real(chain.x), self._real(v), chain.index)
        return mean, Normal(self.noise.to_modes(mean), std, validate_args=False)

    def log_prob(self, prefix: Encoded, chain: Chain) -> Tensor:
        """(B, S, M, A), one per element."""
        return self.transition(prefix, chain)[1].log_prob(chain.draw)

    def _real(self, x: Tensor) -> Tensor:
        return x[..., : self.adapter.executed, : self.adapter.action_size]
