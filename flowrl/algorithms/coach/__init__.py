"""The coach: train a small teacher on simulator state with PPO, and distil it into the policy with DAgger.

`algorithm.py` has the steps in order, `teacher.py` the network, `practice.py` its PPO, and `schedule.py` how much of
each is done.
"""
