groups:
  env: so101_pick
  noise: smooth
  algo: ppo
  reward: env
seed: 0
train:
  iterations: 1
  episodes: 4
  max_faulty_iterations: 3
eval:
  episodes: 2
  first_seed: 1000
  videos: 2
  every: 8
  validation_episodes: 0
noise:
  learn: true
  train_steps: 2
  final_scale: 1.0
  calibrate: false
  calibration_episodes: 96
  first: 0.08
  last: 0.06
  modes: 1
  steps: null
memory:
  device_gb: 2.0
  ram_gb: 8.0
  micro_batch_gb: 2.0
run:
  dir: run
  save_every: 1
  keep: 2
  resume: false
policy:
  path: null
  revision: null
  device: cpu
  backbone_dtype: auto
  n_action_steps: null
  cameras: {}
  stats: null
  allow_small_images: false
  threads: null
env:
  batch: 128
  workers: 0
  timeout: 300.0
  max_restarts: 5
  task: so101_pick
  image_size:
  - 64
  - 64
  cameras:
  - front
  - wrist
  units: degrees
  camera_poses: {}
  randomize:
    lighting: 0.0
    colors: 0.0
    mass: 0.0
    friction: 0.0
  meshes: null
  instruction: null
algo:
  lr: 0.0004
  kl_target: 0.025
  kl_limit: 0.15
  optimizer: muon
  schedule: linear
  noise_lr: 0.003
  min_advantage: 0.3
  epochs: 2
  minibatch: 64
  ratio: element
  clip: 0.2
  max_grad_norm: 1.0
  anchor: 0.0
  shape_anchor: 0.2
  gamma: 0.97
  group_size: 1
  gae_lambda: 0.5
  privileged: true
  critic_lr: 0.001
  critic_width: 8
  critic_epochs: 8
  critic_warmup: 0
reward:
  dense: false
  shaping: 0.0
