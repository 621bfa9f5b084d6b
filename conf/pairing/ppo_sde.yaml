# @package _global_
# Its early steps are so wide that the usual KL would move the actions much further.
algo:
  kl_target: 0.01
train:
  iterations: 100
eval:
  every: 20
