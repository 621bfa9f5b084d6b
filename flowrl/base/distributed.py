"""The processes of one run, on torch.distributed. A single process is a world of one, and needs no set-up."""

import contextlib
import os
import socket
import subprocess
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch import Tensor

from flowrl.base import devices
from flowrl.base.errors import FlowRLError, require

# A rank that dies is noticed at once, by its closed sockets. This only bounds the wait for a slow or hung one.
_PATIENCE = timedelta(hours=2)


@dataclass(frozen=True)
class World:
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def sum(self, tensor: Tensor) -> Tensor:
        """Add up over all ranks, in place."""
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor

    def broadcast(self, tensors: Iterable[Tensor]) -> None:
        """Give every rank the first one's values, in place."""
        for tensor in tensors if self.size > 1 else ():
            dist.broadcast(tensor, src=0)

    def gather[T](self, items: Sequence[T]) -> list[T]:
        """Every rank's items, on every rank."""
        if self.size == 1:
            return list(items)
        parts: list[Any] = [None] * self.size
        dist.all_gather_object(parts, list(items))
        return [item for part in parts for item in part]

    def any(self, flag: bool) -> bool:
        return any(self.gather([flag]))

    def on_main[T](self, function: Callable[[], T]) -> T:
        """Call `function` on the first rank only. Every rank gets its result, or its refusal."""
        outcome: list[Any] = []
        if self.is_main:
            try:
                outcome = [function()]
            except FlowRLError as error:
                outcome = [error]
        (result,) = self.gather(outcome)
        if isinstance(result, FlowRLError):
            raise result
        return result


def slurm_variables(environ: dict[str, str]) -> dict[str, str]:
    """torchrun's variables for a task that `srun` started. The batch script itself is no task, and runs alone."""
    if "LOCAL_RANK" in environ or "SLURM_PROCID" not in environ:  # another launcher's work, or no Slurm
        return {}
    if int(environ.get("SLURM_STEP_NUM_TASKS", 1)) == 1:  # whatever the batch script exported, it has started no others
        return {"RANK": "0", "WORLD_SIZE": "1"} if environ.keys() & {"RANK", "WORLD_SIZE"} else {}
    address = environ.get("MASTER_ADDR")
    if address is None:
        command = ["scontrol", "show", "hostnames", environ["SLURM_STEP_NODELIST"]]
        address = subprocess.check_output(command, text=True).split()[0]
    return {
        "RANK": environ["SLURM_PROCID"],
        "WORLD_SIZE": environ["SLURM_STEP_NUM_TASKS"],
        "LOCAL_RANK": environ["SLURM_LOCALID"],
        "MASTER_ADDR": address,
        "MASTER_PORT": environ.get("MASTER_PORT", str(20_000 + int(environ["SLURM_JOB_ID"]) % 10_000)),
    }


@contextlib.contextmanager
def join(device_name: str, key: str = "policy.device") -> Iterator[World]:
    """Join the other ranks, if torchrun or Slurm started any."""
    os.environ.update(slurm_variables(dict(os.environ)))
    device = devices.make_current(devices.choose_device(device_name, key))
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield World()
        return
    store, rank, size = next(dist.rendezvous("env://", timeout=_PATIENCE))
    # torchrun's store outlives a restart, and still holds the addresses of the ranks that died.
    store = dist.PrefixStore(f"attempt {os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=_PATIENCE)
    try:
        _require_own_cards(store, rank, size, devices.card_id(device), key)
        yield World(rank, size)
    finally:
        dist.destroy_process_group()


def _require_own_cards(store: dist.Store, rank: int, size: int, card: str | None, key: str) -> None:
    """NCCL fails or hangs when two ranks share a GPU, so they compare their cards without it."""
    if card is None:
        return
    store.set(f"card {rank}", f"{socket.gethostname()} {card}")
    cards = {store.get(f"card {other}") for other in range(size)}
    require(
        len(cards) == size,
        f"{size} ranks were started, but they have only {len(cards)} GPUs between them. Start one rank for each GPU, "
        f"and give {key} no index. For more simulators, raise env.workers.",
    )
