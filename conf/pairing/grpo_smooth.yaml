# @package _global_
# As ppo_smooth. Its advantages are noisier, so the steps are larger and fewer.
algo:
  self_imitation: 4
  minibatch: 32
  lr: 2e-3
  kl_target: null
  kl_limit: 2
  noise_lr: 3e-4
  shape_anchor: 0
  hold_weight: 1
train:
  iterations: 20
  episodes: 192
eval:
  every: 5
