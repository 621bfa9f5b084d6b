"""Meta-World episodes per second: drawn at every step as lerobot does, only at each look, and leanly."""

import argparse
import time
from pathlib import Path

import numpy as np

from flowrl.envs.demonstrations import demonstrate
from flowrl.envs.lerobot.env import LeRobotSuite
from flowrl.simulation.contract import Reset
from flowrl.simulation.probe import open_env
from runner import provenance, report

CHUNK = 8
WAYS = {"every_step": "stock", "at_each_look": "stock", "lean": "lean", "practice": "lean"}


def seconds_per_episode(task: str, way: str, scripts: list[np.ndarray]) -> float:
    simulator, spec = open_env(lambda: LeRobotSuite("metaworld", {"task": task}, look=WAYS[way]))
    if way == "every_step":
        simulator.render_always()
    buffers = {key: np.empty(shape, np.uint8) for key, shape in spec.cameras.items()}
    began = time.perf_counter()
    for seed, actions in enumerate(scripts):
        simulator.execute(Reset(seed, blind=way == "practice"), buffers)
        for first in range(0, len(actions), CHUNK):
            simulator.execute(actions[first : first + CHUNK], buffers)
    seconds = time.perf_counter() - began
    simulator.close()
    return seconds / len(scripts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", default="push-v3")
    parser.add_argument("--episodes", type=int, default=2)
    parser.add_argument("--json", type=Path)
    flags = parser.parse_args()
    with LeRobotSuite("metaworld", {"task": flags.task}, look="lean") as env:
        scripts = [demonstrate(env, seed, stride=1000).actions for seed in range(flags.episodes)]
    seconds = {way: seconds_per_episode(flags.task, way, scripts) for way in WAYS}
    speedup = {way: seconds["every_step"] / seconds[way] for way in WAYS}
    report({"seconds_per_episode": seconds, "speedup": speedup} | provenance(), flags.json)


if __name__ == "__main__":
    main()
