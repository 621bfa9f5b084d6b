defaults:
  - eval_schema
  - quiet
  - env: so101_pick
  - reward: env
  - _self_
  - saved: null  # the settings of a run that the command goes on from
  - desk: null
  - randomize: null
