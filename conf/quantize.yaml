defaults:
  - quantize_schema
  - quiet
  - _self_

hydra:
  help:
    app_name: flowrl.quantize
    header: Export Robometer with its large linear layers in 4 bits.
