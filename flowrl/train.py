"""`python -m flowrl.train`: fine-tune a SmolVLA, pi0, pi0.5 or GR00T checkpoint with reinforcement learning."""

import sys

from flowrl.config import cli

if __name__ == "__main__":
    sys.exit(int(any(summary.is_worse for summary in cli.run("train"))))
