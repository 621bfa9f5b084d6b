"""`env=gym`: any Gymnasium env."""
