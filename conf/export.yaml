defaults:
  - export_schema
  - quiet
  - env: null
  - reward: null
  - _self_

hydra:
  help:
    app_name: flowrl.export
    header: Write a checkpoint for deployment, verified and measured through stock lerobot.
