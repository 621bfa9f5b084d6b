"""`python -m flowrl.train`: fine-tune a SmolVLA, pi0, pi0.5 or GR00T checkpoint with reinforcement learning."""

if __name__ == "__main__":
    from flowrl.base import quick

    quick.answer("train")

import os
import sys

from flowrl import api
from flowrl.config import cli
from flowrl.config.schema import TrainingConfig
from flowrl.reports.summary import Summary
from flowrl.training.launch import stop_on_signals


def train(config: TrainingConfig) -> Summary | None:
    """Returns None if a signal stopped the run."""
    try:
        with stop_on_signals() as stop:
            summary = api.train(config, stop=stop)
    except api.Interrupted:
        return None
    if os.environ.get("RANK", "0") == "0":
        print(f"{summary}\nTo check these results with stock lerobot:\n{summary.lerobot_command}")
    return summary


def main() -> None:
    """Exits with 1 if any job's result is worse than its starting policy, on the whole or on one task."""
    summaries: list[Summary] = []

    def job(config: TrainingConfig) -> None:
        summary = train(config)
        if summary is None:
            sys.exit()  # a signal ends a multirun too, rather than only its present job
        summaries.append(summary)

    cli.run("train", TrainingConfig, job)
    sys.exit(int(any(summary.is_worse for summary in summaries)))


if __name__ == "__main__":
    main()
