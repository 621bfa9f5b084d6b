defaults:
  - classifier_schema
  - quiet
  - env: so101_pick
  - _self_
  - desk: null
  - randomize: null
