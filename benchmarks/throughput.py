"""Times each phase of an iteration beside the plain reference, in one run. Give it a quiet machine.

python benchmarks/throughput.py --size starter|full --json FILE
"""

import argparse
import functools
import json
import platform
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any

import gymnasium
import numpy as np
import psutil
import torch
from torch.utils.flop_counter import FlopCounterMode, sdpa_backward_flop_count, sdpa_flop_count

import reference
from flowrl import hardware, seeds
from flowrl.adapters.base import Adapter
from flowrl.adapters.loading import PolicyConfig, load_adapter
from flowrl.adapters.prefix import Prefix
from flowrl.algorithms.learner import Learner
from flowrl.algorithms.ppo import PPOConfig
from flowrl.envs.gl import choose_backend
from flowrl.noise import NoiseConfig, ReinFlowConfig, SmoothConfig
from flowrl.policy import FlowRL
from flowrl.rewards.env import EnvReward
from flowrl.rollout.collector import Collector
from flowrl.rollout.pool import EnvPool
from flowrl.rollout.records import Episode, Rollout, Start
from flowrl.rollout.simulator import Reset
from flowrl.rollout.store import MemoryConfig, PrefixStore
from models import full_size_checkpoint

# The defaults, except that every decision is replayed, as in the reference, and from the first iteration on.
ALGO = PPOConfig(lr=1e-7, critic_warmup=0, min_advantage=0)
PHASES = ("render", "physics", "encode", "denoise", "update", "collect", "iteration")
Row = dict[str, Any]


@dataclass(frozen=True)
class Size:
    image: int
    max_steps: int
    batch: int  # decisions per forward pass, on both sides
    episodes: int
    same_work: int  # decisions in the comparison of gradients


SIZES = {"starter": Size(64, 112, 64, 192, 64), "full": Size(512, 10, 4, 8, 2)}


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
        hardware.synchronize(self._device)
        self._began = time.perf_counter()
        return self

    def __exit__(self, *_: object) -> None:
        hardware.synchronize(self._device)
        self.seconds = time.perf_counter() - self._began
        self.gpu_gb = hardware.peak_gpu_gb(self._device)
        self._over.set()

    def _watch(self) -> None:
        while not self._over.wait(0.1):
            self.ram_gb = max(self.ram_gb, (self._own.memory_info().rss + self._others) / hardware.GB)


def timed(function: Callable[[], object], device: torch.device) -> float:
    hardware.synchronize(device)
    began = time.perf_counter()
    function()
    hardware.synchronize(device)
    return time.perf_counter() - began


def matmul_rate(device: torch.device) -> float:
    matrix = torch.randn(2048, 2048, device=device)
    return 2 * 2048**3 / min(timed(lambda: matrix @ matrix, device) for _ in range(8))


def flops(function: Callable[[], object]) -> int:
    aten = torch.ops.aten
    cpu_attention = {
        aten._scaled_dot_product_flash_attention_for_cpu: lambda q, k, v, *_, **__: sdpa_flop_count(q, k, v),
        aten._scaled_dot_product_flash_attention_for_cpu_backward: lambda g, q, k, v, *_, **__: (
            sdpa_backward_flop_count(g, q, k, v)
        ),
    }
    with FlopCounterMode(display=False, custom_mapping=cpu_attention) as counter:
        function()
    return counter.get_total_flops()


def flow(adapter: Adapter, noise: NoiseConfig) -> FlowRL:
    return FlowRL(adapter, noise.build(adapter.steps, adapter.executed, adapter.action_size))


def row(seconds: dict[str, float], overhead: float, decisions: int, collect: Measure, update: Measure) -> Row:
    """Seconds per decision. `overhead` is what the update spent on optimiser steps rather than on gradients.

    A full-size run has far fewer decisions than one real minibatch, so it is charged their share of that overhead.
    """
    charged = update.seconds - overhead * (1 - min(1, decisions / ALGO.minibatch))
    totals = seconds | {
        "update": charged / ALGO.epochs,
        "collect": collect.seconds,
        "iteration": collect.seconds + charged,
    }
    return {phase: totals[phase] / decisions for phase in PHASES} | {
        "gradient": (update.seconds - overhead) / ALGO.epochs / decisions,
        "decisions": decisions,
        "collect_seconds": collect.seconds,
        "update_seconds": update.seconds,
        "peak_ram_gb": max(collect.ram_gb, update.ram_gb),
        "peak_gpu_gb": max(collect.gpu_gb, update.gpu_gb),
    }


def run_reference(plain: reference.Reference, envs: Any, size: Size, instruction: str, device: torch.device) -> Row:
    plain.seconds.clear()
    with Measure(device) as collect:
        decisions = plain.collect(envs, seeds.VALIDATION[: size.episodes], instruction)
    plain.update(decisions[:1], 1, 1)  # the first update allocates the gradients and the optimiser's state
    del plain.seconds["update"], plain.seconds["optimizer"]
    with Measure(device) as update:
        plain.update(decisions, ALGO.epochs, ALGO.minibatch)
    return row(dict(plain.seconds), plain.seconds["optimizer"], len(decisions), collect, update)


def run_flowrl(adapter: Adapter, pool: EnvPool, size: Size) -> Row:
    noise, device = SmoothConfig(), adapter.device
    policy = flow(adapter, noise)
    collector, learner = Collector(policy, pool), Learner(policy, ALGO, noise.train_steps)
    starts = [Start(seed) for seed in seeds.VALIDATION[: size.episodes]]
    pool.send(dict.fromkeys(range(pool.slots), Reset(0)))  # builds the envs, as the reference's are built
    pool.receive()
    with Measure(device) as collect:
        rollout = collector.collect(starts, store := PrefixStore(device, MemoryConfig()))

    rng, count = np.random.default_rng(0), len(store)
    minibatch = next(learner.minibatches(rollout, np.ones(count), rng))
    rewards = EnvReward()(rollout.episodes, ALGO.gamma)
    learner.update(rollout, rewards, rng)  # to warm up, like the reference
    with Measure(device) as update:
        learner.update(rollout, rewards, rng)
    gradients = ALGO.epochs * count / len(minibatch) * timed(lambda: learner.objective(rollout, minibatch), device)
    result = row(rollout.seconds, max(0, update.seconds - gradients), count, collect, update)

    seen = {key: images[:1] for key, images in pool.images.items()} | {"observation.state": pool.spec.first_state[None]}
    prefix, latent = store.gather([0]), torch.zeros(1, *policy.latent_shape, device=device)
    result["flops"] = {
        "encode": flops(lambda: adapter.encode(adapter.preprocess(seen, [pool.spec.instruction]))),
        "denoise": flops(lambda: policy.sample(prefix, latent)),
        "update": flops(lambda: learner.objective(rollout, minibatch[:1])),
    }
    return result | {"prefix_mb": prefix.nbytes / 1e6, "activation_mb": learner.objective.bytes_per_decision / 1e6}


def same_work(adapter: Adapter, plain: reference.Reference, decisions: reference.Decisions) -> Row:
    """The gradient of the reference's own loss, over all steps and all positions, both ways."""
    whole, count, device = adapter.twin(), len(decisions), adapter.device
    whole.length = whole.executed = whole.config.chunk_size
    policy = flow(whole, ReinFlowConfig(learn=False))
    store = PrefixStore(device, MemoryConfig())
    store.add(
        prefix := Prefix(decisions.keys, decisions.values, decisions.mask, *torch.zeros(2, count, 1, device=device))
    )
    latent, eps = (torch.randn(count, *shape, device=device) for shape in (policy.latent_shape, policy.eps_shape))
    chain = policy.sample(prefix, latent, eps)[1]
    assert chain is not None
    episode = Episode(Start(0), 0, executed=[whole.length] * count, rows=list(range(count)))
    rollout = Rollout([episode], [], {}, store, chain.map(torch.Tensor.cpu))
    learner = Learner(policy, replace(ALGO, shape_anchor=0))
    minibatch = next(learner.minibatches(rollout, decisions.advantage.cpu().numpy(), np.random.default_rng(0)))
    learner.objective.measure(rollout, minibatch)
    theirs = replace(decisions, x=chain.x, following=chain.draw, log_prob=chain.distribution.log_prob(chain.draw))

    learner.objective(rollout, minibatch)  # the reference is warm from its own run
    learner.gradient.zero_()
    plain.policy.zero_grad(set_to_none=False)
    sides = {"reference": lambda: plain.backward(theirs), "flowrl": lambda: learner.objective(rollout, minibatch)}
    turns = [{name: timed(side, device) / count for name, side in sides.items()} for _ in range(3)]
    seconds = {name: median(turn[name] for turn in turns) for name in sides}
    expected = torch.cat([weight.grad.flatten() for weight in adapter.trained().values()])
    return seconds | {"gradient_error": ((learner.gradient - expected).norm() / expected.norm()).item()}


def stock_bf16(adapter: Adapter, plain: reference.Reference, observation: dict[str, Any], instruction: str) -> Row:
    """One decision in the dtypes that stock lerobot loads. This rounds the weights, so it comes last."""
    for name, weight in adapter.policy.named_parameters():
        weight.grad, weight.data = None, weight.data.to(adapter.checkpoint.stored[name].dtype)
    plain.seconds.clear()
    _, decisions = plain.decide(observation, instruction)
    return dict(plain.seconds) | {"update": timed(lambda: plain.backward(decisions), adapter.device)}


def benchmark(name: str, device_name: str) -> Row:
    size = SIZES[name]
    choose_backend()
    make_env = functools.partial(
        gymnasium.make, "flowrl/SO101Pick-v0", size.max_steps, disable_env_checker=True, image_size=size.image
    )
    envs = reference.vector_env(make_env, size.batch)  # forked, so before any thread or GPU is in use
    path = str(full_size_checkpoint()) if name == "full" else None
    adapter = load_adapter(PolicyConfig(path, device=device_name, backbone_dtype="float32"))
    device, processors, instruction = adapter.device, adapter.checkpoint.processors, make_env().task_description
    plain = reference.Reference(
        adapter.policy, processors.pre, processors.post, flow(adapter, ReinFlowConfig()).noise.sigma().detach()
    )

    observation, _ = envs.reset(seed=0)

    def first(count: int) -> dict[str, Any]:
        images = {camera: each[:count] for camera, each in observation["pixels"].items()}
        return {"pixels": images, "agent_pos": observation["agent_pos"][:count]}

    rate = matmul_rate(device)
    result: Row = {"size": name, "machine": machine(device), "matmul_gflops": rate / 1e9}
    result["reference"] = run_reference(plain, envs, size, instruction, device)
    envs.close()
    with EnvPool(make_env, 2 * size.batch, hardware.cores()) as pool:
        result["flowrl"] = ours = run_flowrl(adapter, pool, size)
    result["same_work"] = same_work(adapter, plain, plain.decide(first(size.same_work), instruction)[1])
    if name == "full":
        result["stock_bf16"] = stock_bf16(adapter, plain, first(1), instruction)
    result["share_of_matmul_rate"] = {phase: count / ours[phase] / rate for phase, count in ours["flops"].items()}
    result["gradient_speedup"] = result["reference"]["gradient"] / ours["gradient"]
    result["speedup"] = {
        "update_same_work": result["same_work"]["reference"] / result["same_work"]["flowrl"],
        "update_default": result["reference"]["update"] / ours["update"],
        "iteration_default": result["reference"]["iteration"] / ours["iteration"],
        f"rollout_{name}": result["reference"]["collect_seconds"] / ours["collect_seconds"],
    }
    return result


def machine(device: torch.device) -> str:
    info = Path("/proc/cpuinfo")
    names = (
        [line.split(":")[1].strip() for line in info.read_text().splitlines() if "model name" in line]
        if info.exists()
        else []
    )
    gpu = f", {torch.cuda.get_device_name(device)}" if device.type == "cuda" else ""
    return f"{(names or [platform.processor()])[0]}, {torch.get_num_threads()} threads{gpu}, torch {torch.__version__}"


def show(result: Row) -> None:
    print(f"\n{result['machine']}; fp32 matmul at {result['matmul_gflops']:.0f} GFLOP/s")
    print(f"{'ms per decision':22}" + "".join(f"{phase:>11}" for phase in (*PHASES, "peak GB")))
    for name in ("reference", "stock_bf16", "flowrl"):
        if each := result.get(name):
            cells = [f"{1000 * each[phase]:11.1f}" if phase in each else " " * 11 for phase in PHASES]
            print(f"{name:22}" + "".join(cells) + (f"{each['peak_ram_gb']:11.1f}" if "peak_ram_gb" in each else ""))
    shares = result["share_of_matmul_rate"]
    print(f"{'share of matmul rate':22}" + "".join(f"{shares[p]:11.0%}" if p in shares else " " * 11 for p in PHASES))
    print(f"Relative difference between the two gradients: {result['same_work']['gradient_error']:.1e}")
    print("Speed-ups: " + ", ".join(f"{key} {value:.2f}x" for key, value in result["speedup"].items()))
    print(f"Without either side's optimiser steps, update_default is {result['gradient_speedup']:.2f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES, default="starter")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--json", type=Path, help="where to write all figures")
    arguments = parser.parse_args()
    hardware.keep_freed_memory()
    figures = benchmark(arguments.size, arguments.device)
    show(figures)
    if arguments.json:
        arguments.json.write_text(json.dumps(figures, indent=2) + "\n")
