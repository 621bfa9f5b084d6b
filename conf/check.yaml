defaults:
  - check_schema
  - quiet
  - env: so101_pick
  - noise: smooth
  - algo: ppo
  - reward: env
  - _self_
  - preset: null

hydra:
  help:
    app_name: flowrl.check
    header: Check that a policy can be trained in an env, and estimate the cost.
