# @package _global_
# As ppo_smooth, with smaller steps for noisier advantages.
algo:
  self_imitation: 3
  shape_anchor: 0
  hold_weight: 1
  kl_target: 0.02
train:
  iterations: 45
eval:
  every: 9
