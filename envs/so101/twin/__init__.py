"""Fits a twin of a desk to recordings of it. `fit.py` has the steps, in order."""
