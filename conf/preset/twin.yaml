# @package _global_
# For a twin that flowrl.match has fitted.
defaults:
  - override /algo: coach
  - _self_
