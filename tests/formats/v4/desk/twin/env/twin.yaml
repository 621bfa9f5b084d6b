# A twin of the desk, fitted by flowrl.match. Edit it freely; docs/envs.md explains each setting.
defaults: [so101_pick, _self_]
task: ${config_dir}/task.yaml
units: degrees
cameras: [front, wrist]
camera_poses:
  front:
    position: [0.4473, -0.1185, 0.2606]
    target: [0.09549, 0.09155, -0.02588]
    fovy: 50.51
    up: [-0.4918, 0.2939, 0.8196]
    mount: table
  wrist:
    position: [0.003897, 0.05456, -0.0355]
    target: [0.006524, 0.002964, -0.1211]
    fovy: 70.98
    up: [0.05712, -0.8543, 0.5166]
    mount: gripper
image_size: [96, 128]
desk:
  first_pose: [-5.074, -94.82, 94.98, 50.55, 2.603, -8.541]
  first_pose_spread: [1.593, 1.395, 1.731, 5.999, 1.074, 0.3658]
  joint_offsets: [0.0, -0.06912, 0.1599, -0.2113, -0.3852, 0.1557]
  table_height: -0.0007008
  stiffness: [15.04, 15.77, 16.82, 15.09, 16.03, 14.37]
  damping: [0.564, 0.6214, 0.6877, 0.5874, 0.5665, 0.5566]
  backlash: 1.139
  delay: 1
  backgrounds: {front: '${config_dir}/background_0.png'}
  table: ${config_dir}/table.png
  arm_color: [0.9932, 0.8108, 0.1216]
  workspace:
  - [-0.08, -0.1355]
  - [0.3106, 0.1149]
replays: ${config_dir}/replays.json
limits: {joint_speed: 202.5, table_force: 3.0}
randomize: {lighting: 0.25, colors: 0.12, image_color: 0.12, textures: 0.15, distractors: 4, mass: 0.5, friction: 0.3, object_size: 0.04,
  servo_gains: 0.15, camera_position: 0.008, wrist_camera_position: 0.003, camera_angle: 1.0, camera_fovy: 1.0, joint_offsets: 0.75}
