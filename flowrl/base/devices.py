"""Choosing a device, copying to it and timing it."""

import functools
import os
import time
from collections.abc import Callable

import torch
from torch import Tensor

from flowrl.base.errors import FlowRLError, require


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
    return device


def make_current(device: torch.device) -> torch.device:
    """lerobot and NCCL say only `cuda`, which has to mean the policy's card even if a reward model is on another."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
    return device


def card_id(device: torch.device) -> str | None:
    """The same for two processes only if they are on one GPU, however each numbers the cards that it sees."""
    return str(torch.cuda.get_device_properties(device).uuid) if device.type == "cuda" else None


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


def seconds_when_warm(work: Callable[[], object], device: torch.device) -> float:
    """Of the second call, since the first also sizes batches and chooses kernels."""
    work()
    began = Mark(device)
    work()
    synchronize(device)
    return began.seconds_since()


class Mark:
    """A moment in the device's own time. Making one does not make the host wait for the GPU."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._time = time.perf_counter()
        self._event = _cuda_event(device) if device.type == "cuda" else None

    def seconds_since(self) -> float:
        if self._event is None:
            return time.perf_counter() - self._time
        (now := _cuda_event(self._device)).synchronize()
        return self._event.elapsed_time(now) / 1000


def _cuda_event(device: torch.device) -> torch.cuda.Event:
    event = torch.cuda.Event(enable_timing=True)
    event.record(torch.cuda.current_stream(device))
    return event
