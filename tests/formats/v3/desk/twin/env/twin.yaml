# A twin of the desk, fitted by flowrl.match. Edit it freely; docs/envs.md explains each setting.
defaults: [so101_pick, _self_]
task: /data/desk/twin/task.yaml
units: degrees
cameras: [front, wrist]
camera_poses:
  front:
    position: [0.447, -0.1182, 0.2584]
    target: [0.09381, 0.0926, -0.02596]
    fovy: 50.71
    up: [-0.489, 0.2902, 0.8226]
    mount: table
  wrist:
    position: [0.004121, 0.05484, -0.03497]
    target: [0.00651, 0.003229, -0.1206]
    fovy: 70.72
    up: [0.05374, -0.8545, 0.5166]
    mount: gripper
desk:
  first_pose: [-5.074, -94.82, 94.98, 50.55, 2.603, -8.541]
  first_pose_spread: [1.593, 1.395, 1.731, 5.999, 1.074, 0.3658]
  joint_offsets: [0.0, 0.08965, 0.1821, -0.2195, -0.1534, -0.01856]
  table_height: -0.001146
  stiffness: [15.04, 15.77, 16.82, 15.09, 16.03, 14.37]
  damping: [0.564, 0.6214, 0.6877, 0.5874, 0.5665, 0.5566]
  backlash: 1.139
  delay: 1
  backgrounds: {front: /data/desk/twin/background_0.png}
  table: /data/desk/twin/table.png
  arm_color: [0.9932, 0.8108, 0.1216]
  workspace:
  - [-0.08, -0.1354]
  - [0.3088, 0.1147]
replays: /data/desk/twin/replays.json
image_size: [96, 128]
limits: {joint_speed: 202.5, table_force: 3.0}
randomize: {lighting: 0.25, colors: 0.12, image_color: 0.12, textures: 0.15, distractors: 4, mass: 0.5, friction: 0.3, object_size: 0.04,
  servo_gains: 0.15, camera_position: 0.008, wrist_camera_position: 0.003, camera_angle: 1.0, camera_fovy: 1.0, joint_offsets: 0.75}
