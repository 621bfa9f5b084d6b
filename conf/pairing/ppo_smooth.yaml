# @package _global_
# Self-imitation keeps the motion smooth by itself.
algo:
  self_imitation: 2
  shape_anchor: 0
  hold_weight: 1
  kl_target: 0.03
train:
  iterations: 40
  episodes: 160
eval:
  every: 8
