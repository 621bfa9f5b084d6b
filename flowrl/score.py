"""`python -m flowrl.score`: score every episode of a dataset once, and report how well the scores separate outcomes."""

from flowrl.config import cli

if __name__ == "__main__":
    cli.run("score")
