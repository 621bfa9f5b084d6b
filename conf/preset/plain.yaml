# @package _global_
# PPO with noise=smooth and no self-imitation. The clipped gradient alone needs larger batches, and a KL target.
algo:
  self_imitation: 0
  shape_anchor: 0.2
  minibatch: 128
  lr: 4e-4
  noise_lr: 3e-3
  kl_target: 0.025
  kl_limit: 0.15
train:
  iterations: 40
  episodes: 192
