"""The parts of `gpu_report.py`, which runs each as `gpu_parts.py PART DEVICE SIZE FOLDER`.

A part returns its figures, and `passed` if it can fail without raising.
"""

import json
import sys
from pathlib import Path
from statistics import median
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pytest
import torch

import precision
import throughput
from flowrl import api
from flowrl.adapters.stock import StockPolicy
from flowrl.algorithms.base import Iteration
from flowrl.base import devices, memory, threads
from flowrl.config import build
from flowrl.evaluation.scoring import evaluate
from flowrl.rollout.actors import StockActor
from flowrl.rollout.player import Player, never
from flowrl.rollout.records import Start
from measure import Measure, machine, timed
from models import full_size_checkpoint

CARD_GB, OUTSIDE_TORCH_GB = 12, 1.5  # CUDA's own context and the workers' GL contexts are not torch's to count
Figures = dict[str, Any]


def _policy(size: str) -> str:
    return str(full_size_checkpoint()) if size == "full" else "starter"


def gpu_tests(device: str, size: str, folder: Path) -> Figures:
    file, outcomes = Path(__file__).parents[1] / "tests/whole/test_gpu.py", folder / "tests.xml"
    code = pytest.main([str(file), "-q", "-o", "addopts=--import-mode=importlib", f"--junitxml={outcomes}"])
    cases = ElementTree.parse(outcomes).iter("testcase")
    tests = {case.get("name"): next((f"{end.tag}: {end.get('message')}" for end in case), "passed") for case in cases}
    return {"passed": code == 0, "machine": machine(devices.choose_device(device)), "tests": tests}


def parity(device: str, size: str, folder: Path) -> Figures:
    return precision.errors(_policy(size), device)


def learning(device: str, size: str, folder: Path) -> Figures:
    """Always the starter: random weights have no success to learn from."""
    budget = ("train.iterations=3", "algo.teach_steps=50", "eval.episodes=100", "eval.validation_episodes=0")
    place = (f"policy.device={device}", f"run.dir={folder / 'run'}", "run.loggers=[]")
    summary = api.train(api.settings("algo=coach", *budget, *place))
    return {"passed": summary.recommended == "last"} | summary.as_dict()


def peak_memory(device: str, size: str, folder: Path) -> Figures:
    """Of `preset=full_size`, with its buffer full: collecting, one optimiser step, and stock lerobot's copy."""
    return _peaks({"coach": ["algo=coach"], "ppo": ["algo=ppo"]}, device, size, folder)


def lora_memory(device: str, size: str, folder: Path) -> Figures:
    """The same with LoRA. A batch is split to fit, so a CPU is spared all but two observations of it."""
    batch = ["algo.teach_batch=2"] if devices.choose_device(device).type == "cpu" else []
    return _peaks({"lora": ["algo=coach", "algo.lora_rank=16", *batch]}, device, size, folder)


def _peaks(methods: dict[str, list[str]], device: str, size: str, folder: Path) -> Figures:
    card, figures = devices.make_current(devices.choose_device(device)), {}
    if card.type == "cuda":
        total = torch.cuda.get_device_properties(card).total_memory
        torch.cuda.set_per_process_memory_fraction(min(1.0, (CARD_GB - OUTSIDE_TORCH_GB) * memory.GB / total), card)
    for name, settings in methods.items():
        _one_step(api.settings(*settings, "preset=full_size", f"policy.path={_policy(size)}"), card, folder)
        figures[name] = {"gpu_gb": memory.peak_gpu_gb(card), "ram_gb_so_far": memory.peak_ram_gb()}
        if card.type == "cuda":
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats(card)
    return {"cap_gb": CARD_GB - OUTSIDE_TORCH_GB if card.type == "cuda" else None} | figures


def _one_step(config: Any, card: torch.device, folder: Path) -> None:
    config.policy.device, on_card = str(card), card.type == "cuda"
    count = config.env.batch = config.env.batch if on_card else 2
    full_store = torch.empty(int(config.memory.device_gb * memory.GB) * on_card, dtype=torch.uint8, device=card)
    with build.pool(build.env_for(config.env, config.policy)) as pool:
        adapter, player = build.adapter(config.policy, pool.spec), Player(pool)
        algorithm = build.algorithm(config, adapter, player, folder)
        starts = [Start(seed) for seed in range(count)]
        rollout = algorithm.collect(starts, Iteration(0, 0, np.random.default_rng(0)), never)
        for _ in range(2):  # the second gradient is made beside the optimiser's state
            algorithm.probe(rollout, 1, count)
            algorithm.optimiser.step(skip=torch.tensor(False, device=card))
        evaluate(player, StockActor(StockPolicy.of(adapter), adapter), range(count))
    del full_store


def coach_speed(device: str, size: str, folder: Path) -> Figures:
    """Seconds of `preset=full_size`: for a decision while it collects, and for a step of distillation."""
    config = api.settings("algo=coach", "preset=full_size", f"policy.path={_policy(size)}", f"policy.device={device}")
    rng = np.random.default_rng(0)
    starts = [Start(seed) for seed in range(config.train.episodes)]
    with build.pool(build.env_for(config.env, config.policy)) as pool:
        adapter = build.adapter(config.policy, pool.spec)
        algorithm = build.algorithm(config, adapter, Player(pool), folder)
        algorithm.probe(algorithm.collect(starts[: config.env.batch], Iteration(0, 0, rng), never), 1, 1)  # to warm up
        with Measure(adapter.device) as collecting:
            rollout = algorithm.collect(starts, Iteration(1, 0, rng), never)
    decisions = sum(len(episode.records) for episode in rollout.episodes)
    phases = {"whole": collecting.seconds, **rollout.seconds}
    optimiser, skip = algorithm.optimiser, torch.tensor(False, device=adapter.device)
    halves = {"gradient": lambda: optimiser.begin(rng), "optimiser": lambda: optimiser.step(skip)}
    return {
        "decision": {phase: seconds / decisions for phase, seconds in phases.items()},
        "step": {name: median(timed(half, adapter.device) for _ in range(9)) for name, half in halves.items()},
        "bf16_expert": adapter.expert_dtype == torch.bfloat16,
        "renderer": pool.spec.renderer,
    }


def speed(device: str, size: str, folder: Path) -> Figures:
    on_cpu = devices.choose_device(device).type == "cpu"
    name = "starter_brief" if size == "starter" else "full" if on_cpu else "full_gpu"
    figures = throughput.benchmark(name, device, 2)
    return {"passed": figures["same_work"]["gradient_error"] < 0.01} | figures


if __name__ == "__main__":
    part, device_name, size_name, place = sys.argv[1:]
    memory.keep_freed_memory()
    threads.fit_to_cores()
    Path(place, "figures.json").write_text(json.dumps(globals()[part](device_name, size_name, Path(place))))
