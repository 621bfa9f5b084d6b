"""`python -m flowrl.eval`: success with an interval, alone or paired with a baseline."""

from flowrl.config import cli

if __name__ == "__main__":
    cli.run("eval")
