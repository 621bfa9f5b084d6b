"""Reading, writing and comparing checkpoints, strictly."""
