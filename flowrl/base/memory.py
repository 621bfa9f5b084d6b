"""Measuring memory, and keeping the allocator from wasting time."""

import ctypes
import resource
import sys

import torch

GB = 1e9


def keep_freed_memory() -> None:
    """Stop glibc from handing each freed activation back to the kernel, only to fault it in again a moment later."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        trim_threshold = -1
        mmap_threshold = -3
        mallopt(trim_threshold, -1)  # never
        mallopt(mmap_threshold, 32 << 20)


def peak_ram_gb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / GB


def peak_gpu_gb(device: torch.device) -> float:
    return torch.cuda.max_memory_reserved(device) / GB if device.type == "cuda" else 0.0
