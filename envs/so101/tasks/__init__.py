"""A task file, and what follows from it: objects, initial states, the goal and a scripted plan."""
