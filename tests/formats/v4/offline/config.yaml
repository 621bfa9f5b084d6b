groups:
  env: so101_pick
  noise: smooth
  algo: offline
  reward: env
seed: 0
train:
  iterations: 1
  episodes: 192
  max_faulty_iterations: 3
  stop_early: true
  keep_tasks: []
  keep_episodes: 64
  keep_weight: 1.0
eval:
  episodes: 200
  first_seed: 1000
  videos: 2
  every: 2
  validation_episodes: 100
  zero_noise: true
  as_trained: true
deploy:
  delay: 0
  rtc: false
  rtc_horizon: 10
  queue_threshold: 30
  hold_seconds: 5.0
memory:
  device_gb: 2.0
  ram_gb: 8.0
  micro_batch_gb: 2.0
run:
  dir: offline
  save_every: 1
  keep: 2
  resume: false
  loggers:
  - tensorboard
  - progress_bar
policy:
  path: null
  revision: null
  device: cpu
  backbone_dtype: auto
  stock_rounding: true
  n_action_steps: null
  cameras: {}
  stats: null
  allow_small_images: false
  threads: null
  cuda_graphs: false
env:
  batch: 192
  workers: null
  timeout: 300.0
  max_restarts: 5
  success_at_end: false
  task: so101_pick
  image_size: null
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
  desk: {}
  limits:
    joint_speed: 300.0
    table_force: 3.0
  replays: null
  recordings: null
  tasks: []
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
algo:
  demonstrations: desk/recordings
  attempts: []
  demonstrations_share: 0.5
  held_out: 0.05
  stride: 20
  cache: outputs/frames
  teach_steps: 1
  teach_batch: 2
  teach_lr: 0.001
  train_backbone: false
reward:
  dense: false
  shaping: 0.0
demos:
  dataset: null
  weight: 0.2
  batch: 16
  held_out: 0.1
  stride: 1
  cameras: {}
  failures: false
  units: null
  max_gb: 8.0
