"""The SO-101 arm on a table: its model, its tasks and their scripted experts."""
