"""`python -m flowrl.classifier`: train a small success classifier on the frames of a policy's own episodes."""

from flowrl.config import cli

if __name__ == "__main__":
    cli.run("classifier")
