"""Time and peak memory to get Robometer in 4 bits: from its export, and by loading and quantising it.

python benchmarks/robometer.py [--path lerobot/Robometer-4B] --json FILE

Without a path it makes a model of the 4B one's architecture with random weights, which takes 13 GB of disk.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import psutil
import torch

from flowrl.base import devices, memory
from flowrl.checkpoints.locate import locate
from flowrl.rewards.models.robometer import Robometer
from qwen import SIZES, write_robometer
from runner import provenance, report


def measure(source: Path, device_name: str, export: Path | None = None) -> dict[str, float]:
    """Load, from a cold page cache. Given a folder to `export` to, also quantise; saving is not timed."""
    import bitsandbytes  # noqa: F401  (imports are not timed)
    import qwen_vl_utils  # noqa: F401

    os.sync()
    for file in source.glob("*.safetensors"):
        with file.open("rb") as stream:
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    device, imports = devices.choose_device(device_name), psutil.Process().memory_info().rss / memory.GB
    began = time.perf_counter()
    robometer = Robometer.load(source, torch.device("cpu") if export else device)
    if export:
        robometer.quantize(device)
    devices.synchronize(device)
    figures = {
        "seconds": time.perf_counter() - began,
        "peak_ram_gb": memory.peak_ram_gb(),
        "of_which_imports_gb": imports,
        "peak_gpu_gb": memory.peak_gpu_gb(device),
        "disk_gb": sum(file.stat().st_size for file in source.glob("*.safetensors")) / memory.GB,
    }
    if export:
        robometer.save(export)
    return figures


def alone(function: Callable[..., Any], *arguments: Any) -> Any:
    """In a process of its own, so that its peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as executor:
        return executor.submit(function, *arguments).result()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--path", help="a Robometer's folder or hub id")
    parser.add_argument("--size", choices=SIZES, default="4b", help="of the random model")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--json", type=Path, help="where to write all figures")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        plain, packed = locate(arguments.path) if arguments.path else Path(scratch, "plain"), Path(scratch, "packed")
        if not arguments.path:
            alone(write_robometer, plain, Path(scratch, "base"), arguments.size)
        results = {"load, then quantise": alone(measure, plain, arguments.device, packed)}
        results["load the export"] = alone(measure, packed, arguments.device)
    report(results | provenance(), arguments.json)
