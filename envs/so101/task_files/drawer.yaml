instruction: Open the drawer.
steps: 128
objects:
  drawer:
    shape: drawer
    size: [0.08, 0.1, 0.045]
    color: blue
    start: {x: [0.29, 0.33], y: [-0.07, 0.07], yaw: [-0.2, 0.2]}
goal:
  - {object: drawer, joint_above: 0.05}
