"""What the coach and imitation share: a dataset of observations, and fitting the policy to a label for each."""
