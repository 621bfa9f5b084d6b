# @package _global_
# For algo=coach and a small policy that flowrl.starter cloned from recordings, which is trained whole.
policy:
  n_action_steps: ${at_30_fps:null}
env:
  batch: 64
algo:
  train_backbone: true
  backbone_lr_share: 1
  practice_episodes: 64
  replay_episodes: 400
  teach_steps: 250
train:
  iterations: 6
  episodes: 256
eval:
  episodes: 32
  validation_episodes: 0
  zero_noise: false
