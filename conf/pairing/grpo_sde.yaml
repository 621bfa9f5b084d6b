# @package _global_
algo:
  kl_target: 0.015
train:
  iterations: 155
eval:
  every: 31
