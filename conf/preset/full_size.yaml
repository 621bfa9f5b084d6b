# @package _global_
# For the 450M SmolVLA. It stands for the file in ../full_size/ that suits the algorithm.
defaults:
  - /full_size: null
