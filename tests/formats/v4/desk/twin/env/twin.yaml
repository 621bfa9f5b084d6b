# A twin of the desk, fitted by flowrl.match. Edit it freely; docs/envs.md explains each setting.
defaults: [so101_pick, _self_]
task: ${config_dir}/task.yaml
units: degrees
cameras: [front, wrist]
camera_poses:
  front:
    position: [0.4355, -0.1148, 0.2542]
    target: [0.08958, 0.09904, -0.03664]
    fovy: 53.24
    up: [-0.4995, 0.2982, 0.8134]
    mount: table
    distortion: 0.01466
    shift: [1.818e-05, 0.0002656]
  wrist:
    position: [0.005756, 0.05919, -0.02509]
    target: [0.007298, 0.007876, -0.1109]
    fovy: 65.34
    up: [0.0518, -0.8567, 0.5132]
    mount: gripper
    distortion: 0.0005643
    shift: [-0.0001499, -0.0001508]
image_size: [96, 128]
desk:
  fps: 30
  first_pose: [-5.074, -94.82, 94.98, 50.55, 2.603, -8.541]
  first_pose_spread: [1.593, 1.395, 1.731, 5.999, 1.074, 0.3658]
  joint_offsets: [0.0, 0.02117, -0.1635, -0.9217, -0.3362, 0.8455]
  table_height: 0.0003375
  stiffness: [14.72, 15.73, 16.32, 15.35, 15.65, 14.38]
  damping: [0.5458, 0.6177, 0.6471, 0.5956, 0.5364, 0.5547]
  backlash: 1.157
  delay: 1
  camera_lag: 0
  backgrounds: {front: '${config_dir}/background_0.png'}
  table: ${config_dir}/table.png
  arm_color: [0.9919, 0.808, 0.1216]
  workspace:
  - [-0.08, -0.1376]
  - [0.3129, 0.1135]
  max_relative_target: [10.0, 17.81, 17.83, 10.0, 10.0, 15.17]
replays: ${config_dir}/replays.json
limits: {joint_speed: 202.5, table_force: 3.0}
randomize: {lighting: 0.25, colors: 0.12, image_color: 0.12, textures: 0.15, distractors: 4, mass: 0.5, friction: 0.3, object_size: 0.04,
  servo_gains: 0.15, camera_position: 0.008, wrist_camera_position: 0.003, camera_angle: 1.0, camera_fovy: 1.0, joint_offsets: 0.75}
