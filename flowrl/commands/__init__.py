"""What each `python -m flowrl.NAME` does, once `flowrl/NAME.py` has parsed its settings."""
