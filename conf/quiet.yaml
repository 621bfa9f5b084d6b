# Each command chooses its own output folder, so Hydra writes none and leaves logging alone.
defaults:
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none
  - _self_

hydra:
  run:
    dir: .
  sweep:
    dir: outputs/multirun
    subdir: .
  output_subdir: null
