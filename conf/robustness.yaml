defaults:
  - robustness_schema
  - quiet
  - env: so101_pick
  - reward: env
  - _self_
  - saved: null  # the settings of a run that the command goes on from
  - randomize@ranges: sensible
  - desk: null
  - randomize: null
