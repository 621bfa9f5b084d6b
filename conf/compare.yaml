defaults:
  - compare_schema
  - quiet
  - _self_

hydra:
  help:
    app_name: flowrl.compare
    header: Train several recipes on the same seeds, starts and budget.
