# @package _global_
# `preset=full_size` for PPO and GRPO.
defaults:
  - /preset/twelve_gb
  - _self_

policy:
  n_action_steps: ${at_30_fps:16}
env:
  batch: 32
noise:
  calibrate: true
  calibration_episodes: 32
algo:
  bf16: true
  lr: 3e-4
train:
  iterations: 20
  episodes: 96
eval:
  every: 10
run:
  save_every: 1
