"""Reading and writing plain lerobot checkpoints, strictly."""
