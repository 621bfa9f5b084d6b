# @package _global_
algo:
  kl_target: 0.025
train:
  iterations: 155
eval:
  every: 31
