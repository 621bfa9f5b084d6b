"""Datasets and demonstrations."""
