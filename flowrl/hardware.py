"""What the machine offers, and how to use it well."""

import contextlib
import ctypes
import functools
import math
import os
import resource
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from flowrl.errors import FlowRLError, require

GB = 1e9


def choose_device(name: str, key: str = "policy.device") -> torch.device:
    """`auto` is CUDA, then MPS, then the CPU. Under a launcher, each local rank gets its own GPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        raise FlowRLError(f"{key}={name} is unknown. Choose auto, cpu, cuda, cuda:N or mps.") from None
    counts = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    count = counts.get(device.type, 0)
    require((device.index or 0) < count, f"{key}={name} is not on this machine. Use {key}=auto.")
    if device.type == "cuda":
        rank = int(os.environ.get("LOCAL_RANK", 0))
        device = torch.device("cuda", rank % count if device.index is None else device.index)
        torch.cuda.set_device(device)
    return device


@functools.cache
def has_fast_bf16(device: torch.device) -> bool:
    """Without bf16 instructions, bf16 is several times slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """A copy to a GPU goes through pinned memory, so the host does not wait for it."""
    if device.type == "cuda" and tensor.device.type == "cpu":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def synchronize(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


class Mark:
    """A moment in the device's own time. Making one does not make the host wait for the GPU."""

    def __init__(self, device: torch.device) -> None:
        self._time = time.perf_counter()
        self._event = _cuda_event() if device.type == "cuda" else None

    def seconds_since(self) -> float:
        if self._event is None:
            return time.perf_counter() - self._time
        (now := _cuda_event()).synchronize()
        return self._event.elapsed_time(now) / 1000


def _cuda_event() -> torch.cuda.Event:
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


def cores() -> int:
    """The cores that this process may use, shared fairly with the other ranks on its machine."""
    count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    count = min(count, int(os.environ.get("SLURM_CPUS_PER_TASK", count)))  # Slurm need not bind a task to its cores
    return max(1, count // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


@contextlib.contextmanager
def threads(count: int | None) -> Iterator[None]:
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
    with threads(share), ThreadPoolExecutor(lanes, initializer=torch.set_num_threads, initargs=(share,)) as pool:
        return list(pool.map(torch.no_grad()(function), parts))


@contextlib.contextmanager
def deterministic() -> Iterator[None]:
    """Kernels that give the same bits on every run: one thread, plain attention, and no atomic additions."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    enabled, lenient = (
        torch.are_deterministic_algorithms_enabled(),
        torch.is_deterministic_algorithms_warn_only_enabled(),
    )
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        with threads(1), sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.use_deterministic_algorithms(enabled, warn_only=lenient)


def keep_freed_memory() -> None:
    """Stop glibc from handing each freed activation back to the kernel, only to fault it in again a moment later."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        trim_threshold, mmap_threshold = -1, -3
        mallopt(trim_threshold, -1)  # never
        mallopt(mmap_threshold, 32 << 20)


def peak_ram_gb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / GB


def peak_gpu_gb(device: torch.device) -> float:
    return torch.cuda.max_memory_reserved(device) / GB if device.type == "cuda" else 0.0
