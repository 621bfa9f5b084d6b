defaults:
  - demos_schema
  - quiet
  - env: so101_pick
  - _self_

hydra:
  help:
    app_name: flowrl.demos
    header: Record scripted demonstrations as a LeRobotDataset.
