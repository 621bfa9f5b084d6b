defaults:
  - starter_schema
  - quiet
  - _self_
  - env: null
  - desk: null
  - randomize: null
  - recipe: null
