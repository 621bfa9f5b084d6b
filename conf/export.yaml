defaults:
  - export_schema
  - quiet
  - env: null
  - reward: env
  - _self_
  - saved: null  # the settings of a run that the command goes on from
  - desk: null
  - randomize: null
