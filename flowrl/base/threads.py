"""How many threads to use, and how to share work between them."""

import contextlib
import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import joblib
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel


def cores() -> int:
    """The cores that this process may use, shared fairly with the other ranks on its machine."""
    count = joblib.cpu_count()  # which knows of affinities and of containers' quotas
    count = min(count, int(os.environ.get("SLURM_CPUS_PER_TASK", count)))  # Slurm need not bind a task to its cores
    return max(1, count // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


def fit_to_cores(chosen: int | None = None) -> None:
    """Set torch's number of threads. Its own default knows nothing of quotas."""
    torch.set_num_threads(chosen or min(torch.get_num_threads(), cores()))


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
