"""The coach: train a small teacher on simulator state with PPO, and distil it into the policy with DAgger.

`algorithm.py` has the steps in order, and `task_coach.py` those that are taken for each task. `teacher.py` is the
network, `practice.py` and `residual_ppo.py` train it, and `schedule.py` says how much of each step is done.
"""
