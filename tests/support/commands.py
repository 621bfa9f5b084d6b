"""Running flowrl's commands, and lerobot's."""

import json
import os
import runpy
import subprocess
import sys
import warnings
from pathlib import Path
from unittest.mock import patch

COACH = (
    *("algo=coach", "env.id=support.toy:Open-v0", "algo.practice_rounds=2", "algo.practice_episodes=16"),
    *("algo.teach_steps=4", "algo.teach_batch=8"),
)
IMITATE = ("algo=imitate", "algo.teach_steps=4", "algo.teach_batch=8")


def toy_arguments(policy, folder, *others):
    """A short run of `flowrl.train` on the toy env."""
    return [
        f"policy.path={policy}",
        f"run.dir={folder}",
        *[
            "policy.device=cpu",
            "policy.threads=1",
            "env=gym",
            "env.id=support.toy:Toy-v0",
            "env.workers=0",
            "env.batch=6",
        ],
        *[
            "train.iterations=4",
            "train.episodes=8",
            *([] if {COACH[0], IMITATE[0]} & set(others) else ["algo.minibatch=8"]),
        ],
        *["eval.episodes=6", "eval.validation_episodes=4", "eval.every=2", "eval.videos=1", "eval.zero_noise=false"],
        *others,
    ]


def run_command(name, arguments):
    """Run `python -m flowrl.NAME` in this process, and return its exit code."""

    with patch.object(sys, "argv", [name, *map(str, arguments)]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*found in sys.modules")
        try:
            runpy.run_module(f"flowrl.{name}", run_name="__main__", alter_sys=True)
        except SystemExit as stop:
            return stop.code or 0
    return 0


def train(policy, folder, *others):
    """A short run that has to end well. Returns its summary."""
    assert run_command("train", toy_arguments(policy, folder, *others)) == 0
    return json.loads((folder / "summary.json").read_text())


def stock(command, folder):
    """A shell command, in a new process and a new working directory."""
    folder.mkdir(exist_ok=True)
    variables = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "HF_HUB_OFFLINE": "1",
    }
    result = subprocess.run(command, shell=True, cwd=folder, env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
