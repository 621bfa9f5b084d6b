defaults:
  - score_schema
  - quiet
  - reward: robometer
  - _self_

hydra:
  help:
    app_name: flowrl.score
    header: Score every episode of a LeRobotDataset with a reward model, once.
