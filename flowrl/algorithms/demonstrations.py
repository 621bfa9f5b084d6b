"""The flow-matching loss on recorded demonstrations, which keeps any algorithm from forgetting them."""

import hashlib
import logging
import math
import shutil
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from flowrl.adapters.base import Adapter
from flowrl.algorithms.base import Setup
from flowrl.algorithms.flow_matching import ENCODED_AT_ONCE, FlowMatchingLoss
from flowrl.algorithms.settings import DemonstrationsConfig
from flowrl.base.distributed import World
from flowrl.base.errors import require
from flowrl.base.files import require_disk
from flowrl.base.memory import GB
from flowrl.checkpoints.cameras import is_placeholder
from flowrl.data.agreement import fit_to_env
from flowrl.data.dataset import Dataset
from flowrl.data.frames import shrunk
from flowrl.data.recordings import camera_name, loaded, no_success, open_dataset, plain_joint_names, read_trajectories
from flowrl.data.trajectory import Trajectory
from flowrl.rollout.buffer import as_kept, storage_device
from flowrl.rollout.experience import Experience
from flowrl.rollout.player import Interrupted
from flowrl.rollout.store import Store
from flowrl.simulation.contract import STATE

log = logging.getLogger(__name__)
FOLDER = "demos"
_HELD_OUT_FRAMES = 256


class DemonstrationLoss(FlowMatchingLoss):
    """Each rank holds a share of the dataset's episodes. Its rows are those to train on, and then the held-out ones."""

    repeats_the_last_action = False  # as in lerobot-train; an action may be a step, which must not be taken again

    def __init__(self, config: DemonstrationsConfig, setup: Setup) -> None:
        adapter = setup.adapter
        spec = setup.spec
        self.weight = config.weight
        self._world = world = setup.world

        dataset = open_dataset(str(config.dataset), "demos.dataset")
        cameras = _match_cameras(config, adapter, list(dataset.cameras))
        side = max(getattr(adapter.config, "resize_imgs_with_padding", None) or [0])
        logs = read_trajectories(dataset, list(cameras.values()), plain_joint_names(spec.joint_names), side)
        logs = fit_to_env(dataset, _successes(config, logs), spec, adapter.checkpoint.processors.stats, config.units)
        trained = len(logs) - min(len(logs) - 1, math.ceil(config.held_out * len(logs)))
        store, stride = _sized_store(config, setup, dataset, logs, cameras, side)
        super().__init__(adapter.over_the_whole_chunk(), store, config.batch, setup.memory.micro_batch_gb)

        def read(episodes: list[Trajectory]) -> None:
            mine = episodes[world.rank :: world.size]
            shown = loaded(mine, stride)
            for episode in tqdm(shown, "Encoding demos", len(mine), unit="episode", disable=not world.is_main):
                if setup.stop():
                    break
                self.add(episode.at_rate(spec.fps / dataset.fps) if spec.units else episode, cameras)
            if world.any(setup.stop()):
                raise Interrupted

        read(logs[:trained])
        self._trained_rows = len(self)
        read(logs[trained:])
        counts = world.gather([self._trained_rows])
        self._first_row = sum(counts[: world.rank])
        self._total = sum(counts)
        require(self._total, f"No episode of {dataset.title} could be read. Copy it again.")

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
    theirs = {camera_name(key): key for key in recorded}
    ours = [key for key in adapter.config.image_features if not is_placeholder(key)]
    named = {camera_name(key): camera_name(value) for key, value in config.cameras.items()}
    wanted = {key: named.pop(camera_name(key), camera_name(key)) for key in ours}
    require(
        not named and set(wanted.values()) <= theirs.keys(),
        f"The policy's cameras are {list(map(camera_name, ours))}, and demos.dataset has {list(theirs)}. Match them, "
        f"as in demos.cameras.{camera_name(ours[0])}={next(iter(theirs))}.",
    )
    return {key: theirs[name] for key, name in wanted.items()}


def _successes(config: DemonstrationsConfig, logs: list[Trajectory]) -> list[Trajectory]:
    used = [each for each in logs if each.success or config.failures]
    require(used, f"{no_success('demos.dataset', logs)} Or set demos.failures=true to imitate them all.")
    if failed := len(logs) - len(used):
        log.warning("Leaving out %d failed episodes of demos.dataset. demos.failures=true keeps them.", failed)
    return used


@torch.no_grad()
def _sized_store(
    config: DemonstrationsConfig,
    setup: Setup,
    dataset: Dataset,
    logs: list[Trajectory],
    cameras: dict[str, str],
    side: int,
) -> tuple[Store[Any], int]:
    """A store for this rank's frames, and the stride at which all ranks' fit `max_gb`.

    Prefixes are costly to make, so they lie in the run's folder, where a resumed run finds them.
    """
    adapter = setup.adapter
    shapes = {
        key: shrunk(np.zeros((*dataset.cameras[source], 3), np.uint8), side).shape for key, source in cameras.items()
    }
    seen = {key: np.zeros((1, *shape), np.uint8) for key, shape in shapes.items()} | {STATE: logs[0].states[:1]}
    instructions = [max((said for each in logs for said in each.instructions), key=len)]
    sample = as_kept(adapter, seen, instructions, shapes)
    every_frame = sample.nbytes * sum(map(len, logs))
    stride = max(config.stride, math.ceil(every_frame / (config.max_gb * GB)))
    if stride > config.stride:
        log.info("To fit demos.max_gb=%g, one frame in %d is used.", config.max_gb, stride)
    if adapter.trains_backbone():
        return Store(storage_device(adapter), setup.memory, setup.folder), stride

    # The sample stands for the backbone, its precision and the processor that it runs on.
    units = setup.spec.units and setup.spec.units.name
    recipe = (dataset.fingerprint, config, stride, units, setup.world.size, sample.features.tolist())
    recipe_name = hashlib.sha256(repr(recipe).encode()).hexdigest()[:16]
    folder = setup.folder / FOLDER / setup.world.on_main(lambda: _make_room(setup, recipe_name, every_frame / stride))
    store = Experience(adapter.prefix_type, adapter.device, setup.memory, folder / str(setup.world.rank), World())
    store.load(range(1), until_a_gap=True)
    return store, stride


def _make_room(setup: Setup, name: str, needed: float) -> str:
    """Remove what was encoded in another way."""
    for stale in (setup.folder / FOLDER).glob("*/"):
        if stale.name != name:
            shutil.rmtree(stale)
    if not (setup.folder / FOLDER / name).exists():
        require_disk(setup.folder, needed, "The encoded demonstrations", "lower demos.max_gb")
    return name
