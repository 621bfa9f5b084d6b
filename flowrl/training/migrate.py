"""Brings an ``rl_state.pt`` of any format version up to the present one. Other code knows only that."""

from typing import Any

import torch

from flowrl.algorithms.distillation.dataset import Origin
from flowrl.rollout.experience import iteration_of

State = dict[str, Any]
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
        table["seed"] = torch.zeros_like(table["row"])
    if "practice" in learner:
        learner["limits"] = {"by_task": {}, "others": learner.pop("steps", None)}


def _from_3(state: State) -> None:
    learner = state["learner"]
    if table := _table(learner):
        iteration = iteration_of(table["row"])
        seed = table["seed"]
        begins = (seed != seed.roll(1)) | (iteration != iteration.roll(1)) | (seed == 0)  # 0 stood for no seed
        table["episode"] = -1 - begins.cumsum(0)  # apart from the numbers of later episodes
        table["origin"] = torch.where(table["executed"] == 0, Origin.RECORDING, Origin.POLICY)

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
    for step in _STEPS[state["format_version"] - 1 :]:
        step(state)
    return state | {"format_version": FORMAT_VERSION}
