"""Times each phase of an iteration beside the plain reference, in one run. Give it a quiet machine.

python benchmarks/throughput.py --size starter|full --json FILE
"""

import argparse
import contextlib
import functools
import json
import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import mean
from typing import Any

from runner import provenance
from sides import SIZES, FlowRLSide, ReferenceSide, Row, Side

PHASES = ("render", "physics", "encode", "denoise", "update", "collect", "iteration")


@functools.cache
def _built(side: type[Side], name: str, device: str) -> Side:
    return side(name, device)


def _call(recipe: tuple[type[Side], str, str], method: str, *arguments: Any) -> Any:
    return getattr(_built(*recipe), method)(*arguments)


@contextlib.contextmanager
def in_own_process(side: type[Side], name: str, device: str) -> Iterator[Callable[..., Any]]:
    """Gives a function that calls the side's methods by name. This way, neither side counts the other's memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:

        def call(*message: Any) -> Any:
            return process.submit(_call, (side, name, device), *message).result()

        yield call
        call("close")


def benchmark(name: str, device: str, count: int) -> Row:
    with in_own_process(ReferenceSide, name, device) as theirs, in_own_process(FlowRLSide, name, device) as ours:
        result: Row = {"size": name, "machine": theirs("machine")} | ours("costs")
        rounds, rates = [], []
        for _ in range(count):  # taking turns spreads the machine's changes of speed over both sides
            rounds.append({})
            for side, call in {"reference": theirs, "flowrl": ours}.items():
                rates.append(call("matmul_rate"))
                rounds[-1][side] = call("iterate")
        same_work = theirs("same_work", 2 * count)
        if SIZES[name].is_full:
            result |= {"stock_bf16": theirs("stock_bf16"), "flowrl_bf16_backbone": ours("bf16_backbone")}

    for side in ("reference", "flowrl"):
        rows = [each[side] for each in rounds]
        result[side] = {key: (max if "peak" in key else mean)(row[key] for row in rows) for key in rows[0]}
    seconds = result["flowrl"] | {"same_work": mean(turn["flowrl"] for turn in same_work["turns"])}
    work = result["flops"] | {"same_work": same_work["flops"]}
    pairs = {"update_same_work": [(turn["reference"], turn["flowrl"]) for turn in same_work["turns"]]}
    compared = {"update_default": "update", "iteration_default": "iteration", f"rollout_{name}": "collect_seconds"}
    for key, phase in compared.items():
        pairs[key] = [(each["reference"][phase], each["flowrl"][phase]) for each in rounds]
    return result | {
        "matmul_gflops": mean(rates) / 1e9,
        "share_of_matmul_rate": {phase: work[phase] / seconds[phase] / mean(rates) for phase in work},
        "speedup": {key: sum(slow for slow, _ in each) / sum(fast for _, fast in each) for key, each in pairs.items()},
        "speedup_by_turn": {key: [slow / fast for slow, fast in each] for key, each in pairs.items()},
        "same_work": same_work,
        "rounds": rounds,
    }


def show(result: Row) -> None:
    print(f"\n{result['machine']}; fp32 matmul at {result['matmul_gflops']:.0f} GFLOP/s")
    print(f"{'ms per decision':22}" + "".join(f"{phase:>11}" for phase in (*PHASES, "peak GB")))
    for name in ("reference", "stock_bf16", "flowrl", "flowrl_bf16_backbone"):
        if each := result.get(name):
            cells = [f"{1000 * each[phase]:11.1f}" if phase in each else " " * 11 for phase in PHASES]
            print(f"{name:22}" + "".join(cells) + (f"{each['peak_ram_gb']:11.1f}" if "peak_ram_gb" in each else ""))
    shares = result["share_of_matmul_rate"]
    print(f"{'share of matmul rate':22}" + "".join(f"{shares[p]:11.0%}" if p in shares else " " * 11 for p in PHASES))
    print(
        f"On the same work, flowrl is at {shares['same_work']:.0%} of that rate, and the two gradients differ by "
        f"{result['same_work']['gradient_error']:.1e} of their length."
    )
    for key, turns in result["speedup_by_turn"].items():
        print(f"{key:22}{result['speedup'][key]:10.2f}x  (from {min(turns):.2f} to {max(turns):.2f})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES, default="starter")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--rounds", type=int, default=3, help="how many iterations each side runs")
    parser.add_argument("--json", type=Path, help="where to write all figures")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be 1 or more.")
    if arguments.json and (arguments.json.is_dir() or not arguments.json.parent.is_dir()):
        parser.error(f"--json must name a file in a folder that exists, not {arguments.json}.")
    figures = benchmark(arguments.size, arguments.device, arguments.rounds)
    show(figures)
    if arguments.json:
        arguments.json.write_text(json.dumps(figures | provenance(), indent=2) + "\n")
