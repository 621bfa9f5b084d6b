"""Clocks and counters for the benchmarks."""

import threading
import time
from collections.abc import Callable
from statistics import median

import psutil
import torch
from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count

from flowrl.adapters.smolvla.linear import linear
from flowrl.base import devices, memory
from runner import processor


class Measure:
    """Wall time, and the peak memory of this process and its children, with shared pages counted once."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._over, self.ram_gb = device, threading.Event(), 0.0

    def __enter__(self) -> "Measure":
        self._own = psutil.Process()
        self._others = sum(child.memory_full_info().uss for child in self._own.children())
        threading.Thread(target=self._watch, daemon=True).start()
        if self._device.type == "cuda":
            torch.cuda.reset_peak_memory_stats()
        devices.synchronize(self._device)
        self._began = time.perf_counter()
        return self

    def __exit__(self, *_: object) -> None:
        devices.synchronize(self._device)
        self.seconds = time.perf_counter() - self._began
        self.gpu_gb = memory.peak_gpu_gb(self._device)
        self._over.set()

    def _watch(self) -> None:
        while not self._over.wait(0.1):
            self.ram_gb = max(self.ram_gb, (self._own.memory_info().rss + self._others) / memory.GB)


def timed(function: Callable[[], object], device: torch.device) -> float:
    devices.synchronize(device)
    began = time.perf_counter()
    function()
    devices.synchronize(device)
    return time.perf_counter() - began


def matmul_rate(device: torch.device) -> float:
    """In fp32, by the faster of torch's own product and the one that flowrl's layers use."""
    layer, x = torch.nn.Linear(2048, 2048, bias=False, device=device), torch.randn(2048, 2048, device=device)
    with torch.no_grad():
        ways = (lambda: layer(x), lambda: linear(layer, x))
        return 2 * 2048**3 / min(median(timed(way, device) for _ in range(9)) for way in ways)


def flops(function: Callable[[], object]) -> int:
    aten = torch.ops.aten
    unknown_to_torch = {
        aten._scaled_dot_product_flash_attention_for_cpu: lambda q, k, v, *_, **__: sdpa_flop_count(q, k, v),
        aten.addmm_: lambda _, left, right, **__: 2 * left.numel() * right[1],
    }
    if hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        unknown_to_torch[torch.ops.mkldnn._linear_pointwise] = lambda x, weight, *_, **__: 2 * x.numel() * weight[0]
    with FlopCounterMode(display=False, custom_mapping=unknown_to_torch) as counter:
        function()
    return counter.get_total_flops()


def machine(device: torch.device) -> str:
    gpu = f", {torch.cuda.get_device_name(device)}" if device.type == "cuda" else ""
    return f"{processor()}, {torch.get_num_threads()} threads{gpu}, torch {torch.__version__}"
