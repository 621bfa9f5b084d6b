"""LIBERO's tasks, at close to MuJoCo's own speed.

LIBERO builds each scene, places its objects and judges success. flowrl steps and renders it. `env.py` is the Gymnasium
env, `scene.py` the simulator that all envs of a task share, and `controller.py` the arm's control.
"""
