# The task, completed from the recordings by flowrl.match. Metres and radians; x is ahead, y is left.
instruction: [Pick up the cube.]
steps: 114
objects:
  cube:
    shape: box
    size: [0.025]
    color: [0.837, 0.09459, 0.09314]
    fixed: false
    start:
      x: [0.1744, 0.2681]
      y: [-0.09303, 0.07244]
      yaw: [-0.5023, 0.7465]
goal:
- object: [cube]
  lifted: 0.05
