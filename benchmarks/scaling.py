"""How time and memory grow with the episodes per iteration, and over many iterations. It uses the starter.

python benchmarks/scaling.py --json FILE
"""

import argparse
import json
import tempfile
from pathlib import Path
from statistics import mean

import psutil

from flowrl import assembly, hardware
from flowrl.algorithms.ppo import PPOConfig
from flowrl.config import TrainingConfig
from flowrl.env_config import SO101Config
from flowrl.noise import SmoothConfig
from flowrl.rewards.env import EnvReward
from flowrl.rollout.store import MemoryConfig
from flowrl.run_folder import RunFolder
from flowrl.trainer import TrainConfig, Trainer

BUDGET_GB = 0.1  # holds the default iteration's prefixes, and a fifth of ten times as many


def iterations(sizes: list[int]) -> list[dict[str, float]]:
    """One iteration with each of these numbers of episodes. The policy hardly moves, so its episodes stay as long."""
    config = TrainingConfig(
        env=SO101Config(),
        noise=SmoothConfig(),
        algo=PPOConfig(lr=1e-9, kl_target=None, critic_warmup=0),
        reward=EnvReward(),
        train=TrainConfig(len(sizes)),
        memory=MemoryConfig(device_gb=0, ram_gb=BUDGET_GB),
    )
    with assembly.open_envs(config.env, config.policy) as pool, tempfile.TemporaryDirectory() as folder:
        collector = assembly.make_collector(config.policy, config.noise, pool)
        trainer = Trainer(collector, assembly.make_learner(config, collector), RunFolder(folder), config)
        points = []
        for episodes in sizes:
            config.train.episodes = episodes
            metrics = trainer.iterate()
            points.append(
                {
                    "seconds": metrics["time/iteration"],
                    "prefixes_ram_gb": metrics["memory/prefixes_ram_gb"],
                    "prefixes_disk_gb": metrics["memory/prefixes_disk_gb"],
                    "ram_gb": psutil.Process().memory_info().rss / hardware.GB + pool.workers_ram_gb(),
                }
            )
    return points


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, help="where to write all figures")
    arguments = parser.parse_args()
    hardware.keep_freed_memory()
    default = TrainConfig().episodes
    long = iterations([4] * 200)
    figures = {f"iteration {n} of 200": long[n - 1] for n in (20, 100, 200)}
    # The first iteration builds the envs. Small ones on both sides of the large one even out the machine's speed.
    _, *small = iterations([default] * 4 + [10 * default] + [default] * 3)
    large = small.pop(3)
    figures[f"{default} episodes"] = small[2] | {"seconds": mean(point["seconds"] for point in small)}
    figures[f"{10 * default} episodes"] = large
    for name, point in figures.items():
        print(f"{name:22}" + "  ".join(f"{key} {value:7.3f}" for key, value in point.items()))
    if arguments.json:
        arguments.json.write_text(json.dumps(figures, indent=2) + "\n")
