"""The flow-matching loss on recorded demonstrations, which keeps any algorithm from forgetting them."""

import logging
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from lerobot.utils.constants import ACTION, OBS_IMAGES, OBS_STATE
from torch import Tensor
from tqdm import tqdm

from flowrl.adapters.base import Adapter
from flowrl.algorithms.base import Setup
from flowrl.algorithms.flow_matching import ENCODED_AT_ONCE, FlowMatchingLoss
from flowrl.base.errors import require, require_within
from flowrl.checkpoints.cameras import is_placeholder
from flowrl.data.recordings import camera_keys, open_dataset, read_episodes, read_logs
from flowrl.rollout.store import Store
from flowrl.simulation.contract import EnvSpec

log = logging.getLogger(__name__)
_HELD_OUT_FRAMES = 256


@dataclass
class DemonstrationsConfig:
    dataset: str | None = None  # the folder or hub id of a LeRobotDataset
    weight: float = 0.2  # beside the algorithm's own loss; at 0 the held-out loss is still logged
    batch: int = 16  # frames per optimiser step, over all ranks
    held_out: float = 0.1  # the share of episodes, from the end, that only measure forgetting
    stride: int = 1  # steps between the frames that are used
    cameras: dict[str, str] = field(default_factory=dict)  # the dataset's name for each of the env's, where it differs
    failures: bool = False  # also imitate the episodes that the dataset marks as failed

    def __post_init__(self) -> None:
        require_within("demos", self, weight=(0, 1000), batch=(1, 65_536), held_out=(0, 0.9), stride=(1, 10_000))
        unread = [name for name, value in vars(self).items() if value and value != getattr(type(self), name, None)]
        require(self.dataset or not unread, f"demos.{min(unread, default='')} needs a demos.dataset. Name one.")


class DemonstrationLoss(FlowMatchingLoss):
    """Each rank holds a share of the dataset's episodes. Its rows are those to train on, and then the held-out ones."""

    def __init__(self, config: DemonstrationsConfig, setup: Setup) -> None:
        adapter = setup.adapter
        store = Store[Any](adapter.device, setup.memory, setup.folder)
        super().__init__(adapter, store, config.batch, setup.memory.micro_batch_gb)
        self.weight = config.weight
        self._world = world = setup.world

        dataset = open_dataset(str(config.dataset), "demos.dataset")
        cameras = _match_cameras(config, adapter, camera_keys(dataset))
        _check_fit(dataset, adapter, setup.spec)
        used = _usable_episodes(config, dataset)
        trained = len(used) - min(len(used) - 1, int(np.ceil(config.held_out * len(used))))
        side = max(getattr(adapter.config, "resize_imgs_with_padding", None) or [0])

        def read(episodes: list[int]) -> None:
            mine = episodes[world.rank :: world.size]
            for episode in tqdm(read_episodes(dataset, mine, config.stride, side), "Encoding demos", len(mine)):
                self.add(episode, cameras)

        read(used[:trained])
        self._trained_rows = len(self)
        read(used[trained:])
        counts = world.gather([self._trained_rows])
        self._first_row = sum(counts[: world.rank])
        self._total = sum(counts)

    def backward(self, rng: np.random.Generator) -> Tensor:
        return super().backward(rng) if self.weight else torch.zeros((), device=self._adapter.device)

    @torch.no_grad()
    def metrics(self) -> dict[str, float]:
        """Always with the same frames, noise and times, so that a change is the policy's."""
        rng = np.random.default_rng(0)
        rows = torch.from_numpy(rng.permutation(np.arange(self._trained_rows, len(self)))[:_HELD_OUT_FRAMES])
        errors = []
        for part in rows.split(ENCODED_AT_ONCE) if len(rows) else ():
            errors += self._errors(part, *self._sample_noise(rng, len(part))).tolist()
        errors = self._world.gather(errors)
        return {"demos/held_out_loss": float(np.mean(errors))} if errors else {}

    def _sample_rows(self, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        rows = torch.from_numpy(rng.integers(self._total, size=self.batch_size)) - self._first_row
        return rows, ((rows >= 0) & (rows < self._trained_rows)).nonzero()[:, 0]


def _match_cameras(config: DemonstrationsConfig, adapter: Adapter, recorded: list[str]) -> dict[str, str]:
    def short(key: str) -> str:
        return key.removeprefix(f"{OBS_IMAGES}.")

    theirs = {short(key): key for key in recorded}
    ours = [key for key in adapter.config.image_features if not is_placeholder(key)]
    named = {short(key): short(value) for key, value in config.cameras.items()}
    wanted = {key: named.pop(short(key), short(key)) for key in ours}
    require(
        not named and set(wanted.values()) <= theirs.keys(),
        f"The policy's cameras are {list(map(short, ours))}, and demos.dataset has {list(theirs)}. Match them, as "
        f"in demos.cameras.{short(ours[0])}={next(iter(theirs))}.",
    )
    return {key: theirs[name] for key, name in wanted.items()}


def _check_fit(dataset: Any, adapter: Adapter, spec: EnvSpec) -> None:
    sizes = [dataset.features[key]["shape"][0] for key in (OBS_STATE, ACTION)]
    ours = [len(spec.first_state), adapter.action_size]
    require(sizes == ours, f"demos.dataset has a state and an action of {sizes} numbers, and the policy of {ours}.")
    if abs(dataset.fps - spec.fps) > 0.01 * dataset.fps:
        log.warning("Warning: demos.dataset has %g fps, and the env runs at %g.", dataset.fps, spec.fps)


def _usable_episodes(config: DemonstrationsConfig, dataset: Any) -> list[int]:
    used = [number for number, each in enumerate(read_logs(dataset)) if each.success or config.failures]
    require(used, "No episode of demos.dataset succeeds, by its next.success. Set demos.failures=true to use them.")
    if failed := dataset.num_episodes - len(used):
        log.warning("Leaving out %d failed episodes of demos.dataset. demos.failures=true keeps them.", failed)
    return used
