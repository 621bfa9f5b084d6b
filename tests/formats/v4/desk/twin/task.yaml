# The task, completed from the recordings by flowrl.match. Metres and radians; x is ahead, y is left.
instruction: [Pick up the cube.]
steps: 114
objects:
  cube:
    shape: box
    size: [0.025]
    color: [0.8333, 0.09459, 0.0914]
    fixed: false
    start:
      x: [0.179, 0.2704]
      y: [-0.09506, 0.07099]
      yaw: [-0.4118, 0.2642]
goal:
- object: [cube]
  lifted: 0.05
