"""From played episodes to a reward per decision."""
