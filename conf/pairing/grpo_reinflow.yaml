# @package _global_
train:
  iterations: 155
eval:
  every: 31
