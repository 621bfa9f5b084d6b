# @package _global_
# For a twin and a small policy from flowrl.starter, whose backbone has seen nothing but the recordings.
defaults:
  - twin
  - _self_
