"""`env=lerobot`: any of lerobot's simulators."""
