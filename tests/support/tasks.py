"""Writes task files, and plays them."""

from pathlib import Path

import gymnasium
import yaml

from flowrl.envs.demonstrations import demonstrate

HERE, THERE = {"x": [0.19, 0.23], "y": [-0.06, -0.02]}, {"x": 0.19, "y": 0.09}
CUBE = {"shape": "box", "size": 0.025, "color": "red", "start": HERE}
LIFT = {"object": "thing", "lifted": 0.04, "held": True}


def write(thing=CUBE, goal=LIFT, others=None, **keys):
    task = {"instruction": "Do it.", "objects": {"thing": thing} | (others or {}), "goal": goal} | keys
    Path("task.yaml").write_text(yaml.safe_dump(task, sort_keys=False))
    return "task.yaml"


def make(file, **options):
    return gymnasium.make("flowrl/SO101-v0", task=file, disable_env_checker=True, **options)


def successes(file, starts=4, **options):
    env = make(file, **options)
    return sum(demonstrate(env, seed, stride=1000).success for seed in range(starts))
