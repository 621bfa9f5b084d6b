# Needs the extra libero. Starts come from the seed, so LIBERO's stored test starts stay unseen.
defaults:
  - lerobot
  - _self_

type: libero
batch: 32
options:
  task: libero_spatial
