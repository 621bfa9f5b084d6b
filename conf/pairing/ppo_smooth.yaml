# @package _global_
# Self-imitation keeps the motion smooth by itself, and bears larger steps.
algo:
  self_imitation: 10
  shape_anchor: 0
  hold_weight: 1
  kl_target: 0.1
  kl_limit: 0.5
train:
  iterations: 30
  episodes: 128
eval:
  every: 6
