"""The stock command that evaluates a checkpoint as flowrl did."""

import json
import math
import os
import re
import shlex
from importlib.machinery import PathFinder
from pathlib import Path

import yaml

from flowrl.checkpoints.checkpoint import BACKBONE
from flowrl.checkpoints.locate import read_json
from flowrl.evaluation.scoring import ScoringConfig
from flowrl.simulation.contract import EnvSpec
from flowrl.simulation.recipes import EnvRecipe


def lerobot_eval_command(
    checkpoint: Path,
    env: EnvRecipe,
    batch: int,
    scoring: ScoringConfig,
    spec: EnvSpec | None = None,
    portable: bool = False,
) -> str:
    """Quoted for a POSIX shell. `batch` is how many envs fit at once. If `portable`, it names no local folder."""
    per_task = math.ceil(scoring.episodes / (spec.task_count if spec and env.counts_by_task else 1))
    evaluation = {"n_episodes": per_task, "batch_size": min(per_task, batch, 10)} | env.lerobot_eval
    shown = Path("PATH") if portable else checkpoint
    options: dict[str, object] = {}
    if (checkpoint / BACKBONE).is_dir():  # the path in its config goes stale when it is moved
        options["policy.vlm_model_name"] = str(shown / BACKBONE)
    if (checkpoint / "config.json").is_file() and (read_json(checkpoint / "config.json").get("rtc_config") or {}).get(
        "enabled"
    ):
        options["policy.rtc_config.enabled"] = False  # lerobot-eval cannot play with real-time chunking
    options |= {f"env.{key}": value for key, value in env.lerobot_env.items()}
    options |= {f"eval.{key}": value for key, value in evaluation.items()} | {"seed": scoring.first_seed}
    flags = [f"--policy.path={shown}"]  # the one option that lerobot takes as it stands
    flags += [f"--{key}={_as_draccus_reads(value)}" for key, value in options.items() if value is not None]

    needs_telling = not env.finds_opengl and (spec is None or spec.renderer)
    variables = {
        "MUJOCO_GL": needs_telling and os.environ.get("MUJOCO_GL"),
        "PYTHONPATH": not portable and _home(env.module),
    }
    assignments = [f"{name}={shlex.quote(str(value))}" for name, value in variables.items() if value]
    return " ".join([*assignments, shlex.join(["lerobot-eval", *flags])])


def _home(module: str | None) -> str | None:
    """Where a module is that was only found through the working directory or PYTHONPATH."""
    folders = [os.path.abspath(folder) for folder in (".", *os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    name = (module or "").partition(".")[0]
    return next(
        (folder for folder in folders if name and name != "flowrl" and PathFinder.find_spec(name, [folder])), None
    )


def _as_draccus_reads(value: object) -> str:
    """lerobot parses each value as YAML, so text with a colon or a quote in it has to be a quoted string."""
    plain = isinstance(value, str) and re.fullmatch(r"[/A-Za-z_][\w./-]*", value) and yaml.safe_load(value) == value
    return str(value) if plain else json.dumps(value, ensure_ascii=False)
