# @package _global_
# For the 450M SmolVLA on a 12 GB card. docs/performance.md adds up the memory.
policy:
  n_action_steps: 10
env:
  batch: 16
noise:
  calibrate: true
  calibration_episodes: 48
algo:
  lr: 2e-5
  gamma: 0.99
train:
  iterations: 60
  episodes: 128
eval:
  validation_episodes: 64
memory:
  device_gb: 2
  ram_gb: 12
  micro_batch_gb: 3
run:
  save_every: 5
