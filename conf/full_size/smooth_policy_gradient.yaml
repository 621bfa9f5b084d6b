# @package _global_
# The same with noise=smooth. Later steps undo most of an earlier one's noise, and replaying a step is dear.
defaults:
  - policy_gradient
  - _self_

noise:
  steps: [-1]
  last: 0.08
algo:
  lr: 1e-3  # as in distillation
  schedule: constant
  kl_limit: 8  # it is scaled down for ten denoising steps, but the last step alone has noise
train:
  iterations: 12
  episodes: 128
eval:
  every: 4
