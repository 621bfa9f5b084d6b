"""The flow-matching loss on recorded demonstrations, which keeps any algorithm from forgetting them."""

import logging
from dataclasses import dataclass, field

import numpy as np
import torch
from lerobot.utils.constants import ACTION, OBS_IMAGES, OBS_STATE
from torch import Tensor
from tqdm import tqdm

from flowrl.adapters.prefix import Encoded
from flowrl.algorithms.base import Setup
from flowrl.algorithms.distillation.frames import Frames
from flowrl.algorithms.optimisers.micro_batches import MicroBatches
from flowrl.base.errors import require, require_within
from flowrl.checkpoints.cameras import is_placeholder
from flowrl.data.demonstrations import Demonstration
from flowrl.data.recordings import camera_keys, open_dataset, read_episodes, read_logs
from flowrl.rollout.store import Store
from flowrl.simulation.simulator import images_in

log = logging.getLogger(__name__)
_ENCODED_AT_ONCE, _HELD_OUT_FRAMES = 16, 256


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


class DemonstrationLoss:
    """Each frame is encoded once, on one rank. Where the backbone is trained, the frames are kept instead."""

    name = "demonstrations"

    def __init__(self, config: DemonstrationsConfig, setup: Setup) -> None:
        self.weight, self._batch, self._world = config.weight, config.batch, setup.player.world
        self._adapter = adapter = setup.policy.adapter
        self._micro_batches = MicroBatches(adapter.policy, setup.memory.micro_batch_gb)
        self._keeps_frames = not all(map(adapter.is_of_the_expert, adapter.trained()))
        self._store = Store[Encoded | Frames](adapter.device, setup.memory, setup.folder)
        self._chunks: list[Tensor] = []

        dataset = open_dataset(str(config.dataset), "demos.dataset")
        self._sources = self._match_cameras(config, camera_keys(dataset))
        sizes = [dataset.features[key]["shape"][0] for key in (OBS_STATE, ACTION)]
        ours = [len(setup.player.spec.first_state), adapter.action_size]
        require(sizes == ours, f"demos.dataset has a state and an action of {sizes} numbers, and the policy of {ours}.")
        if abs(dataset.fps - setup.player.spec.fps) > 0.01 * dataset.fps:
            log.warning(
                "Warning: demos.dataset has %g fps, and the env runs at %g.", dataset.fps, setup.player.spec.fps
            )
        used = [number for number, each in enumerate(read_logs(dataset)) if each.success or config.failures]
        require(used, "No episode of demos.dataset succeeds, by its next.success. Set demos.failures=true to use them.")
        count = len(used)
        if failed := dataset.num_episodes - count:
            log.warning("Leaving out %d failed episodes of demos.dataset. demos.failures=true keeps them.", failed)
        trained = count - min(count - 1, int(np.ceil(config.held_out * count)))
        side = max(getattr(adapter.config, "resize_imgs_with_padding", None) or [0])
        for numbers in (used[:trained], used[trained:]):
            self._trained_rows = len(self._store)
            mine = numbers[self._world.rank :: self._world.size]
            for episode in tqdm(read_episodes(dataset, mine, config.stride, side), "Encoding demos", len(mine)):
                self._keep(episode)
        counts = self._world.gather([self._trained_rows])
        self._first_row, self._total = sum(counts[: self._world.rank]), sum(counts)

    def _match_cameras(self, config: DemonstrationsConfig, recorded: list[str]) -> dict[str, str]:
        def short(key: str) -> str:
            return key.removeprefix(f"{OBS_IMAGES}.")

        theirs = {short(key): key for key in recorded}
        ours = [key for key in self._adapter.config.image_features if not is_placeholder(key)]
        named = {short(key): short(value) for key, value in config.cameras.items()}
        wanted = {key: named.pop(short(key), short(key)) for key in ours}
        require(
            not named and set(wanted.values()) <= theirs.keys(),
            f"The policy's cameras are {list(map(short, ours))}, and demos.dataset has {list(theirs)}. Match them, as "
            f"in demos.cameras.{short(ours[0])}={next(iter(theirs))}.",
        )
        return {key: theirs[name] for key, name in wanted.items()}

    @torch.no_grad()
    def _keep(self, episode: Demonstration) -> None:
        adapter, steps = self._adapter, list(episode.observations)
        for first in range(0, len(steps), _ENCODED_AT_ONCE):
            part = steps[first : first + _ENCODED_AT_ONCE]
            images = [images_in(episode.observations[step]) for step in part]
            seen = {key: np.stack([each[source] for each in images]) for key, source in self._sources.items()}
            self._cameras = {key: stacked.shape[1:] for key, stacked in seen.items()}
            seen[OBS_STATE] = np.stack([episode.observations[step]["agent_pos"] for step in part])
            ahead = np.add.outer(part, np.arange(adapter.length))  # the last action repeats past the end
            instructions = [episode.instruction] * len(part)
            batch = adapter.preprocess(seen, instructions, episode.actions.take(ahead, axis=0, mode="clip"))
            self._store.add(
                Frames.pack(seen, instructions, self._cameras) if self._keeps_frames else adapter.encode(batch)
            )
            self._chunks.extend(adapter.target(batch).cpu())

    def backward(self, rng: np.random.Generator) -> Tensor:
        if not self.weight:
            return torch.zeros((), device=self._adapter.device)
        rows = torch.from_numpy(rng.integers(self._total, size=self._batch)) - self._first_row
        noise, t = self._draw(rng, self._batch)
        mine = ((rows >= 0) & (rows < self._trained_rows)).nonzero()[:, 0]

        def loss_of(some: Tensor) -> Tensor:
            return self._errors(rows[some], noise[some], t[some]).sum() / self._batch

        return self._micro_batches.backward(loss_of, mine, self.weight)

    @torch.no_grad()
    def metrics(self) -> dict[str, float]:
        """Always with the same frames, noise and times, so that a change is the policy's."""
        rng = np.random.default_rng(0)
        rows = torch.from_numpy(rng.permutation(np.arange(self._trained_rows, len(self._store)))[:_HELD_OUT_FRAMES])
        parts = rows.split(_ENCODED_AT_ONCE) if len(rows) else ()
        errors = self._world.gather(
            [e for part in parts for e in self._errors(part, *self._draw(rng, len(part))).tolist()]
        )
        return {"demos/held_out_loss": float(np.mean(errors))} if errors else {}

    def _draw(self, rng: np.random.Generator, count: int) -> tuple[Tensor, Tensor]:
        """Noise, and times as lerobot draws them."""
        noise = rng.standard_normal((count, 1, self._adapter.length, self._adapter.padded_size), np.float32)
        return torch.from_numpy(noise), torch.from_numpy(0.001 + 0.999 * rng.beta(1.5, 1, (count, 1))).float()

    def _errors(self, rows: Tensor, noise: Tensor, t: Tensor) -> Tensor:
        adapter, looks = self._adapter, self._store.gather(rows.tolist())
        prefix = (
            adapter.encode(adapter.preprocess(*looks.unpack(self._cameras))) if isinstance(looks, Frames) else looks
        )
        chunks = torch.stack([self._chunks[row] for row in rows.tolist()])[:, None]
        chunks, noise, t = (tensor.to(adapter.device) for tensor in (chunks, noise, t))
        velocity = adapter.velocity(prefix)(chunks.lerp(noise, t[..., None, None]), t)
        return (velocity - (noise - chunks))[..., : adapter.action_size].square().mean((1, 2, 3))
