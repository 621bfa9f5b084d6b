# @package _global_
# Self-imitation takes many small steps, and keeps the motion smooth by itself.
# It goes as far as its labels, whatever the step size, so a KL target could not steer that.
algo:
  self_imitation: 4
  minibatch: 16
  lr: 2e-3
  kl_target: null
  kl_limit: 2
  noise_lr: 3e-4
  shape_anchor: 0
  hold_weight: 1
train:
  iterations: 20
  episodes: 128
eval:
  every: 5
