defaults:
  - eval_schema
  - quiet
  - env: so101_pick
  - reward: env
  - _self_

hydra:
  help:
    app_name: flowrl.eval
    header: Measure success with an interval, alone or paired with a baseline.
