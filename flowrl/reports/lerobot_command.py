"""The stock commands that evaluate a checkpoint as flowrl did, and that run it on an arm."""

import json
import math
import os
import re
import shlex
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import yaml

from flowrl.checkpoints.checkpoint import BACKBONE
from flowrl.checkpoints.locate import read_json
from flowrl.data.recordings import camera_name
from flowrl.evaluation.settings import DeploymentConfig, ScoringConfig
from flowrl.simulation.contract import EnvSpec
from flowrl.simulation.plugin import plugin_for
from flowrl.simulation.settings import EnvConfig

HERE = Path()  # an export's commands run in its folder
BEFORE = "before"  # its copy of the starting policy
_CAMERA_WIDTH = 640


def lerobot_eval_command(
    checkpoint: Path,
    env: EnvConfig,
    scoring: ScoringConfig,
    spec: EnvSpec | None = None,
    portable: bool = False,
) -> str:
    """Quoted for a POSIX shell. If `portable`, it names no local folder."""
    stock = plugin_for(env).lerobot_args()
    per_task = math.ceil(scoring.episodes / (spec.task_count if spec and stock.counts_by_task else 1))
    evaluation = {"n_episodes": per_task, "batch_size": min(per_task, env.batch, 10)} | stock.eval
    shown = HERE if portable else checkpoint
    options = _backbone_of(checkpoint, shown)
    rtc = read_json(checkpoint / "config.json").get("rtc_config") or {}
    if rtc.get("enabled"):
        options["policy.rtc_config.enabled"] = False  # lerobot-eval cannot play with real-time chunking
    options |= {f"env.{key}": value for key, value in stock.env.items()}
    options |= {f"eval.{key}": value for key, value in evaluation.items()} | {"seed": scoring.first_seed}

    needs_telling = not stock.finds_opengl and (spec is None or spec.renderer)
    variables = {
        "MUJOCO_GL": needs_telling and os.environ.get("MUJOCO_GL"),
        "PYTHONPATH": "" if portable else os.pathsep.join(_homes(plugin_for(env).modules())),
    }
    assignments = [f"{name}={shlex.quote(str(value))}" for name, value in variables.items() if value]
    return " ".join([*assignments, _command("lerobot-eval", shown, options)])


@dataclass(frozen=True)
class RolloutCommands:
    simulated: str
    real: str


def runs_on_an_arm(spec: EnvSpec) -> bool:
    """Whether it is an SO-101, in units that a real one has."""
    return spec.units is not None and spec.units.name != "radians"


def lerobot_rollout_commands(
    export: Path, policy: Path, env: EnvConfig, spec: EnvSpec, deploy: DeploymentConfig
) -> RolloutCommands:
    """For the `policy` at this path within an `export`. They differ only in the robot.

    All that they say comes from the env that was played, and from how it was played.
    """
    assert spec.units is not None
    cameras = {
        camera_name(key): {"type": "opencv", "index_or_path": number, "fps": round(spec.fps)}
        | {"width": _CAMERA_WIDTH, "height": round(_CAMERA_WIDTH * height / width)}
        for number, (key, (height, width, _)) in enumerate(spec.cameras.items())
    }
    real = {"type": "so101_follower", "port": "PORT", "id": "NAME", "use_degrees": spec.units.name == "degrees"}
    if cap := spec.max_relative_target:
        real["max_relative_target"] = {
            joint: round(most, 2) for joint, most in zip(spec.units.joints, cap, strict=True)
        }
    simulated = {"type": "sim"} | {f"env.{key}": value for key, value in plugin_for(env).lerobot_args().env.items()}

    options = _backbone_of(export / policy, policy) | {"task": spec.instruction, "fps": round(spec.fps)}
    options["duration"] = math.ceil(spec.duration / spec.fps)
    if deploy.rtc:
        options["inference.type"] = "rtc"
        options["inference.rtc.execution_horizon"] = deploy.rtc_horizon
        options["inference.queue_threshold"] = deploy.queue_threshold

    def command(robot: dict[str, Any]) -> str:
        return _command("lerobot-rollout", policy, options | {f"robot.{key}": value for key, value in robot.items()})

    return RolloutCommands(command(simulated), command(real | {"cameras": cameras}))


def _backbone_of(checkpoint: Path, shown: Path) -> dict[str, object]:
    """The path in its config goes stale when it is moved."""
    return {"policy.vlm_model_name": str(shown / BACKBONE)} if (checkpoint / BACKBONE).is_dir() else {}


def _command(program: str, checkpoint: Path, options: dict[str, object]) -> str:
    flags = [f"--policy.path={checkpoint}"]  # the one option that lerobot takes as it stands
    flags += [f"--{key}={_as_draccus_reads(value)}" for key, value in options.items() if value is not None]
    return shlex.join([program, *flags])


def _homes(modules: list[str]) -> list[str]:
    """Where those modules are that were only found through the working directory or PYTHONPATH."""
    folders = [os.path.abspath(folder) for folder in (".", *os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    names = {module.partition(".")[0] for module in modules} - {"", "flowrl"}
    return [folder for folder in dict.fromkeys(folders) if any(PathFinder.find_spec(name, [folder]) for name in names)]


def _as_draccus_reads(value: object) -> str:
    """lerobot parses each value as YAML, so text with a colon or a quote in it has to be a quoted string."""
    plain = isinstance(value, str) and re.fullmatch(r"[/A-Za-z_][\w./-]*", value) and yaml.safe_load(value) == value
    return str(value) if plain else json.dumps(value, ensure_ascii=False)
