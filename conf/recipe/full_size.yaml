# @package _global_
# The whole 450M SmolVLA, with nothing smaller but its images.
vlm: HuggingFaceTB/SmolVLM2-500M-Video-Instruct
vlm_layers: 16
image_size: 128
expert_width: 0.75
chunk_size: 50
n_action_steps: 16
max_state_dim: 32
max_action_dim: 32
num_steps: 10
episodes: 90
aim_error: 0
stride: 8
expert_steps: 450
expert_lr: 1.2e-3
frugal: true
