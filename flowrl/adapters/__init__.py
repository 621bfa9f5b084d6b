"""The only code that touches a lerobot policy's internals: one adapter per kind of policy."""
