"""From played episodes to a reward per decision, and the reward models that can judge them."""
