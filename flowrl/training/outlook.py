"""Tells a run that has nothing to learn from: one in which nothing ever succeeds, or everything does."""

from flowrl.base.errors import NO_SUCCESS_REMEDY
from flowrl.training.progress import Progress

VIDEO = "why_it_stopped.gif"
_SIGNALS = ("train/success", "train/return", "coach/success", "held_out/success", "reward/model_success")
_ITERATIONS = 3
_FAILURES = 24  # episodes; with fewer successes than that, RL has too little to go on
_SUCCESSES = 60  # which show 95% or more


def is_hopeless(progress: Progress) -> bool:
    return _always(progress, 0, _FAILURES)


def is_solved(progress: Progress) -> bool:
    return _always(progress, 1, _SUCCESSES)


def hopeless(progress: Progress, video: str, has_teacher: bool) -> str:
    remedy = (
        "The teacher fails too, so check that the env is the demonstrations'." if has_teacher else NO_SUCCESS_REMEDY
    )
    return (
        f"Stopping, because no episode has succeeded in {progress.iteration} iterations. Watch {video}: is the task "
        f"possible in its time, and are the instruction, the units and the cameras the policy's? {remedy}"
    )


def solved(progress: Progress, video: str) -> str:
    return (
        f"The run stopped after {progress.iteration} iterations, because every episode succeeds, so there is nothing "
        f"to learn. Watch {video}: if the goal is not really met, correct it, and otherwise make the task harder."
    )


def _always(progress: Progress, outcome: int, episodes: int) -> bool:
    baseline = progress.baseline
    if baseline is None or progress.iteration < _ITERATIONS or progress.episodes + baseline.episodes < episodes:
        return False
    seen = {value for point in progress.history for name, value in point.items() if name in _SIGNALS}
    return seen | {baseline.share} == {outcome}
