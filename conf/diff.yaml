defaults:
  - diff_schema
  - quiet
  - _self_

hydra:
  help:
    app_name: flowrl.diff
    header: Show where two checkpoints differ. Exits with 0 if equal, 1 if not, 2 on an error.
