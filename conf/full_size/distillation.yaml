# @package _global_
# `preset=full_size` for the coach and imitation.
defaults:
  - /preset/twelve_gb
  - _self_

policy:
  n_action_steps: 16
env:
  batch: 32
algo:
  bf16: true
  teach_steps: 40
  teach_lr: 1e-3  # at the default, the wide expert's first steps make its chunks rough
train:
  iterations: 14
eval:
  every: 7
run:
  save_every: 1
