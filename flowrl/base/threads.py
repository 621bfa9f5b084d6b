"""How many threads to use, and how to share work between them."""

import contextlib
import math
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")


def cores() -> int:
    """The cores that this process may use, shared fairly with the other ranks on its machine."""
    count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    count = min([count, *_quotas()])
    count = min(count, int(os.environ.get("SLURM_CPUS_PER_TASK", count)))  # Slurm need not bind a task to its cores
    return max(1, count // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


def fit_to_cores(chosen: int | None = None) -> None:
    """Set torch's number of threads. Its own default knows nothing of quotas."""
    torch.set_num_threads(chosen or min(torch.get_num_threads(), cores()))


def _quotas() -> Iterator[int]:
    """A container or a service sees every core, but is stopped whenever it has used its cgroups' share of time."""
    memberships = _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else []
    for _, controllers, path in (line.split(":", 2) for line in memberships):
        own = Path(path.lstrip("/"))
        for folder in (_CGROUPS / controllers / each for each in (own, *own.parents)):
            files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]  # version 1, or 2
            if (folder / files[0]).exists():
                quota, period = " ".join((folder / name).read_text() for name in files).split()
                if quota.isdigit():  # otherwise there is no limit
                    yield math.ceil(int(quota) / int(period))


@contextlib.contextmanager
def limited(count: int | None) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def side_by_side(function: Callable[[Tensor], Tensor], parts: Sequence[Tensor]) -> list[Tensor]:
    """Map over equally large `parts`, each on its own share of the threads, which then never wait for the others."""
    lanes = math.gcd(torch.get_num_threads(), len(parts))
    if lanes == 1 or torch.is_grad_enabled():
        return list(map(function, parts))
    share = torch.get_num_threads() // lanes
    with limited(share), ThreadPoolExecutor(lanes, initializer=torch.set_num_threads, initargs=(share,)) as pool:
        return list(pool.map(torch.no_grad()(function), parts))


@contextlib.contextmanager
def deterministic() -> Iterator[None]:
    """Kernels that give the same bits on every run: one thread, plain attention, and no atomic additions."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    enabled = torch.are_deterministic_algorithms_enabled()
    lenient = torch.is_deterministic_algorithms_warn_only_enabled()
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        with limited(1), sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.use_deterministic_algorithms(enabled, warn_only=lenient)
