# @package _global_
# `preset=full_size` for PPO and GRPO.
defaults:
  - /preset/twelve_gb
  - _self_

noise:
  calibrate: true
  calibration_episodes: 48
algo:
  lr: 2e-5
  gamma: 0.99
train:
  iterations: 60
  episodes: 128
