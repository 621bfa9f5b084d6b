"""Learning from recorded attempts and demonstrations, with no env: weighted behaviour cloning."""
