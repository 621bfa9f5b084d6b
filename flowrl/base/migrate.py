"""Brings what earlier releases stored up to the present format. Other code knows only that."""

import json
from pathlib import Path
from typing import Any

from flowrl.base.errors import FlowRLError

State = dict[str, Any]
_ROWS_PER_ITERATION = 10**12
_NO_LIMITS = {"joint_speed": None, "table_force": None}
_STRONG_SERVOS = {"torque": 3.35}
_FILES_BEFORE_3 = ("env.meshes", "env.desk")


def _from_1(state: State) -> None:
    state["learner"].setdefault("remainders", {})  # its weights are exact


def _from_2(state: State) -> None:
    # It knew the env's files by their paths. Without a fingerprint of them, it measures its baseline again.
    identity = state["identity"]
    is_a_file = str(identity.get("env.task")).startswith("a file with the fingerprint")
    for key in (*_FILES_BEFORE_3, *["env.task"] * is_a_file):
        identity.pop(key, None)

    learner = state["learner"]
    if table := _table(learner):
        table["seed"] = 0 * table["row"]
    if "practice" in learner:
        learner["limits"] = {"by_task": {}, "others": learner.pop("steps", None)}


def _from_3(state: State) -> None:
    if "env.limits" in state["identity"]:
        state["identity"]["env.limits"] = _NO_LIMITS | state["identity"]["env.limits"]
    for key in state["identity"].keys() & {"env.desk", "the content of env.desk"}:
        state["identity"][key] = _STRONG_SERVOS | state["identity"][key]

    learner = state["learner"]
    if table := _table(learner):
        iteration = table["row"] // _ROWS_PER_ITERATION
        seed = table["seed"]
        begins = (seed != seed.roll(1)) | (iteration != iteration.roll(1)) | (seed == 0)  # 0 stood for no seed
        table["episode"] = -1 - begins.cumsum(0)  # apart from the numbers of later episodes
        table["origin"] = 2 * (table["executed"] == 0)  # a recording's, or the policy's

    if learner.get("estimator", {}).get("fits"):
        learner["estimator"]["recent"] = []

    if "tasks" in learner:
        learner["teachers"] = [each | {"task": task} for task, each in enumerate(learner.pop("tasks"))]
    elif "practice" in learner:
        learner["teachers"] = [{key: learner.pop(key) for key in ("successes", "limits", "practice")} | {"task": None}]
    for practice in filter(None, (each["practice"] for each in learner.get("teachers", ()))):
        practice.setdefault("recent", [])
        practice["teacher"] = {
            name.replace("copy.", "base.").replace("correction.", "residual."): weight
            for name, weight in practice.pop("coach").items()
        }


def _table(learner: State) -> State | None:
    return learner.get("replay", {}).get("looks")


_STEPS = (_from_1, _from_2, _from_3)
FORMAT_VERSION = len(_STEPS) + 1


def migrate(state: State) -> State:
    """An ``rl_state.pt``."""
    for step in _STEPS[state["format_version"] - 1 :]:
        step(state)
    return state | {"format_version": FORMAT_VERSION}


def migrate_settings(saved: State) -> State:
    """A run's ``config.yaml``. It has `deploy` from version 4 on."""
    if saved["groups"]["algo"] in ("ppo", "grpo"):
        saved["algo"].setdefault("self_imitation", 0.0)
    if "deploy" in saved:
        return saved
    if saved["groups"]["env"].startswith("so101"):
        saved["env"].setdefault("limits", {})
        saved["env"]["desk"] = _STRONG_SERVOS | saved["env"].get("desk", {})
    if saved["groups"]["noise"] in ("reinflow", "sde"):
        saved["noise"] |= {"modes": None, "last_step": True}
    return saved


def former_home(folder: Path) -> str | None:
    """Where a twin without a format version was fitted. Its env file names the others by their paths there."""
    report = folder / "match.json"
    try:
        saved = dict(json.loads(report.read_bytes())) if report.is_file() else {}
    except (ValueError, TypeError) as error:
        raise FlowRLError(f"{report} is damaged. Restore it, or run flowrl.match again.") from error
    return None if "format_version" in saved else saved.get("folder")
