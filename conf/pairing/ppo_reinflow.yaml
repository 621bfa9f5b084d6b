# @package _global_
train:
  iterations: 90
eval:
  every: 18
