"""The only code that touches a lerobot model's internals: one adapter per kind of policy."""
