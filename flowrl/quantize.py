"""`python -m flowrl.quantize`: export Robometer with its large linear layers in NF4, and verify the export."""

from flowrl.config import cli

if __name__ == "__main__":
    cli.run("quantize")
