"""`python -m flowrl.demos`: record a scripted expert, a function or a checkpoint's successes as a `LeRobotDataset`."""

from flowrl.config import cli

if __name__ == "__main__":
    cli.run("demos")
