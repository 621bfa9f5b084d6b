"""What a LIBERO step costs in flowrl's practice, in lerobot's env, and in MuJoCo alone, on the same episodes."""

import argparse
import time
from pathlib import Path
from unittest.mock import patch

import mujoco
import numpy as np

from flowrl.envs.libero.env import LiberoSuite
from flowrl.envs.libero.install import fetch_scenes
from flowrl.simulation.contract import Reset
from flowrl.simulation.simulator import Simulator
from runner import provenance, report

CHUNK = 8
SIZE = {"observation_height": 64, "observation_width": 64}
DRAWN_STEPS = 16


def scripted(env: LiberoSuite, seed: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """The script's actions, and MuJoCo's controls in each of their substeps."""
    actions, controls, step2 = [], [], mujoco.mj_step2
    env.reset(seed=seed)
    with patch.object(mujoco, "mj_step2", lambda model, data: (controls.append(data.ctrl.copy()), step2(model, data))):
        ended = False
        while not ended:
            actions.append(env.expert_action())
            ended = any(env.step(actions[-1])[2:4])
    return np.array(actions), controls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path)
    parser.add_argument("--task", type=int, default=0, help="of libero_object")
    parser.add_argument("--episodes", type=int, default=5)
    flags = parser.parse_args()
    fetch_scenes()
    from lerobot.sim.integrations.libero import env_fns

    options = {"task_ids": [flags.task]} | SIZE
    env = LiberoSuite({"task": "libero_object"} | options)
    simulator = Simulator(lambda: env)
    env.render_on_reset = False
    seconds, steps = {"mujoco": 0.0, "practice": 0.0}, 0
    for seed in range(flags.episodes):
        actions, controls = scripted(env, seed)
        steps += len(actions)
        env.reset(seed=seed)
        model, data = env.model, env.data
        began = time.process_time()
        for data.ctrl[:] in controls:
            mujoco.mj_step(model, data)
        seconds["mujoco"] += time.process_time() - began
        began = time.process_time()
        simulator.execute(Reset(seed, blind=True, saves=True), {})
        for first in range(0, len(actions), CHUNK):
            simulator.execute(actions[first : first + CHUNK], {})
        seconds["practice"] += time.process_time() - began

    ((make,),) = env_fns("libero_object", 1, options)["libero_object"].values()
    theirs = make()
    theirs.reset(seed=0)
    began = time.process_time()
    for action in actions[:DRAWN_STEPS]:
        theirs.step(action)
    milliseconds = {name: 1000 * total / steps for name, total in seconds.items()}
    milliseconds["lerobot"] = 1000 * (time.process_time() - began) / DRAWN_STEPS
    theirs.close()
    result = {"task": flags.task, "episodes": flags.episodes, "steps": steps, "ms_per_step": milliseconds}
    report(result | {"practice_over_mujoco": seconds["practice"] / seconds["mujoco"]} | provenance(), flags.json)


if __name__ == "__main__":
    main()
