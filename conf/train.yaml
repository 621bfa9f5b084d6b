defaults:
  - train_schema
  - quiet
  - env: so101_pick
  - noise: smooth
  - algo: ppo
  - reward: env
  - _self_
  - preset: null

hydra:
  help:
    app_name: flowrl.train
    header: Fine-tune a SmolVLA, pi0 or pi0.5 checkpoint with reinforcement learning.
