"""`python -m flowrl.starter`: clone a SmolVLA from a scripted expert or a dataset."""

from flowrl.config import cli

if __name__ == "__main__":
    cli.run("starter")
