"""One file for each way to explore."""
