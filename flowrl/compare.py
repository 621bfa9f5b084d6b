"""`python -m flowrl.compare`: train several recipes on the same seeds, starts and budget."""

from flowrl.config import cli

if __name__ == "__main__":
    cli.run("compare")
