"""What the coach and imitation share: a buffer of observations, and fitting the policy to a label for each."""
