"""Playing as on a robot, which keeps moving while the policy thinks."""

import numpy as np
import torch
from torch import Tensor

from flowrl.adapters.base import Adapter
from flowrl.adapters.stock import Guide, StockPolicy
from flowrl.base.errors import require
from flowrl.evaluation.settings import DeploymentConfig
from flowrl.rollout.actors import Actor, Observations, StockActor
from flowrl.rollout.records import Start


def require_long_chunks(size: int, delay: int, setting: str) -> None:
    message = f"A chunk of {size} actions would run out during {setting}={delay}. Choose at most {size // 2}."
    require(size >= 2 * max(delay, 1), message)


def deployed_actor(stock: StockPolicy, adapter: Adapter, config: DeploymentConfig, zero_noise: bool = False) -> Actor:
    if not config.delay and not config.rtc:
        return StockActor(stock, adapter, zero_noise)
    return _LateActor(stock, adapter, config, zero_noise)


class _LateActor(StockActor):
    """Only its first chunk is waited for.

    With real-time chunking it is queried as `lerobot-rollout` does it, which ignores `n_action_steps`. Without, it is
    queried every `n_action_steps`. Either is sooner where the chunk would run out.
    """

    def __init__(self, stock: StockPolicy, adapter: Adapter, config: DeploymentConfig, zero_noise: bool) -> None:
        super().__init__(stock, adapter, zero_noise)
        size = adapter.config.chunk_size
        self._config = config
        wanted = size - config.queue_threshold if config.rtc else adapter.executed
        self._horizon = min(config.rtc_horizon, size)
        self._period = min(max(wanted, config.delay, 1), size - max(config.delay, 1))
        require_long_chunks(size, config.delay, "deploy.delay")
        require(
            not (config.rtc and adapter.checkpoint.processors.has_relative_actions),
            "deploy.rtc is not built for a policy with relative actions. Use deploy.delay alone.",
        )
        self._left_over: dict[Start, tuple[Tensor, np.ndarray]] = {}  # normalised, and in the env's units

    def act(self, observations: Observations) -> np.ndarray:
        latent = self._latent(observations)
        config = self._config
        begun = np.array([bool(episode.executed) for episode in observations.episodes])
        played = np.empty((len(begun), self._period, self.adapter.action_size), np.float32)
        for rows in filter(len, (np.flatnonzero(begun), np.flatnonzero(~begun))):
            starts = [observations.episodes[row].start for row in rows]
            before = [self._left_over[start] for start in starts] if begun[rows[0]] else []
            guide = None
            if before and config.rtc:
                left_over = torch.stack([old for old, _ in before])
                held = torch.arange(self._horizon).clamp_max(left_over.shape[1] - 1)  # as lerobot pads it
                guide = Guide(left_over[:, held], config.delay, self._horizon)
            seen = {key: values[rows] for key, values in observations.seen.items()}
            instructions = [observations.instructions[row] for row in rows]
            normalised, actions = self._stock.whole_chunks(seen, instructions, latent[rows], guide)
            played[rows] = actions[:, : self._period]
            if before:
                played[rows, : config.delay] = [old[: config.delay] for _, old in before]
            rest = zip(normalised[:, self._period :], actions[:, self._period :], strict=True)
            self._left_over.update(zip(starts, rest, strict=True))
        return played
