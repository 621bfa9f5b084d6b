"""How time and memory grow with the episodes per iteration, and over many iterations. It uses the starter.

python benchmarks/scaling.py --json FILE
"""

import argparse
import json
import tempfile
from pathlib import Path
from statistics import mean

import psutil

from flowrl import api
from flowrl.base import memory
from flowrl.config import build
from flowrl.training.run_folder import RunFolder

BUDGET_GB = 0.1  # holds the default iteration's prefixes, and a fifth of ten times as many


def iterations(sizes: list[int]) -> list[dict[str, float]]:
    """One iteration with each of these numbers of episodes. The policy hardly moves, so its episodes stay as long."""
    algo = ("algo.lr=1e-9", "algo.kl_target=null")
    config = api.settings(*algo, f"train.iterations={len(sizes)}", "memory.device_gb=0", f"memory.ram_gb={BUDGET_GB}")
    with build.pool(config.env) as pool, tempfile.TemporaryDirectory() as folder:
        trainer = build.trainer(config, pool, RunFolder(folder))
        points = []
        for episodes in sizes:
            config.train.episodes = episodes
            metrics = trainer.iterate()
            points.append(
                {
                    "seconds": metrics["time/iteration"],
                    "prefixes_ram_gb": metrics["memory/prefixes_ram_gb"],
                    "prefixes_disk_gb": metrics["memory/prefixes_disk_gb"],
                    "ram_gb": psutil.Process().memory_info().rss / memory.GB + pool.workers_ram_gb(),
                }
            )
    return points


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, help="where to write all figures")
    parser.add_argument("--iterations", type=int, default=200, help="of the long run")
    parser.add_argument("--episodes", type=int, default=api.settings().train.episodes, help="of a small iteration")
    arguments = parser.parse_args()
    memory.keep_freed_memory()
    default, count = arguments.episodes, arguments.iterations
    long = iterations([min(4, default)] * count)
    figures = {f"iteration {n} of {count}": long[n - 1] for n in (count // 10, count // 2, count) if n}
    # The first iteration builds the envs. Small ones on both sides of the large one even out the machine's speed.
    _, *small = iterations([default] * 4 + [10 * default] + [default] * 3)
    large = small.pop(3)
    figures[f"{default} episodes"] = small[2] | {"seconds": mean(point["seconds"] for point in small)}
    figures[f"{10 * default} episodes"] = large
    for name, point in figures.items():
        print(f"{name:22}" + "  ".join(f"{key} {value:7.3f}" for key, value in point.items()))
    if arguments.json:
        arguments.json.write_text(json.dumps(figures, indent=2) + "\n")
