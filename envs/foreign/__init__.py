"""What the envs that adapt other people's simulators share."""
