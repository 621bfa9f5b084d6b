# @package _global_
# As ppo_smooth, with larger batches for its noisier advantages.
defaults:
  - ppo_smooth
  - _self_

algo:
  minibatch: 32
train:
  episodes: 192
