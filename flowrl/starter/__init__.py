"""Builds the small SmolVLA that the default command starts from: `python -m flowrl.starter`."""
