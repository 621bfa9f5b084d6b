"""`python -m flowrl.robustness`: success under each kind of disturbance, before and after training."""

from flowrl.config import cli

if __name__ == "__main__":
    cli.run("robustness")
