# @package _global_
# `preset=full_size` for the coach and imitation.
defaults:
  - /preset/twelve_gb
  - _self_

policy:
  n_action_steps: ${at_30_fps:16}
env:
  batch: 32
algo:
  bf16: true
  teach_steps: 100  # fewer leave the policy between its own way and its teacher's, which is worse than either
  teach_lr: 1e-3  # at the default, the wide expert's first steps make its chunks rough
train:
  iterations: 5
  episodes: 128
eval:
  every: 1
run:
  save_every: 1
