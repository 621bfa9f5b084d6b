"""`python -m flowrl.export`: write a checkpoint for deployment, verified and measured through stock lerobot."""

from flowrl.config import cli

if __name__ == "__main__":
    cli.run("export")
