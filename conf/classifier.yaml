defaults:
  - classifier_schema
  - quiet
  - env: so101_pick
  - _self_

hydra:
  help:
    app_name: flowrl.classifier
    header: Train a small success classifier on the frames of a policy's own episodes.
