"""`python -m flowrl.match`: with `task`, fit a twin of a desk to its recordings; without, hold an env against one."""

from flowrl.config import cli

if __name__ == "__main__":
    cli.run("match")
