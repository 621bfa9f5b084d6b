# Needs: pip install 'lerobot[pusht]'
defaults:
  - lerobot
  - _self_

type: pusht
