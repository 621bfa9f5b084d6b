"""`python -m flowrl.check`: everything that can be known before training. It takes `flowrl.train`'s settings."""

from flowrl.config import cli

if __name__ == "__main__":
    cli.run("check")
