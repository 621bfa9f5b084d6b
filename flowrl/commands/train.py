"""The command `flowrl.train`."""

import os
import sys

from flowrl import api
from flowrl.config.schema import TrainingConfig
from flowrl.reports.summary import Summary
from flowrl.training.launch import stop_on_signals
from flowrl.training.offline import OfflineSummary


def run(config: TrainingConfig) -> Summary | OfflineSummary:
    try:
        with stop_on_signals() as stop:
            summary = api.train(config, stop=stop)
    except api.Interrupted:
        sys.exit()  # a signal ends a sweep too, rather than only its present job
    if os.environ.get("RANK", "0") == "0":
        print(summary)
        if isinstance(summary, Summary):
            print(f"To check these results with stock lerobot:\n{summary.lerobot_command}")
    return summary
