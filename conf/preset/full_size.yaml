# @package _global_
# For the 450M SmolVLA. With algo=coach or algo=imitate, this name stands for full_size_coach.yaml.
# What follows is for PPO and GRPO, which have not been tried at that size.
defaults:
  - twelve_gb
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
