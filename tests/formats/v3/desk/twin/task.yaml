# The task, completed from the recordings by flowrl.match. Metres and radians; x is ahead, y to the left.
instruction: [Pick up the cube.]
steps: 114
objects:
  cube:
    shape: box
    size: [0.025]
    color: [0.8311, 0.09459, 0.09333]
    fixed: false
    start:
      x: [0.1745, 0.2663]
      y: [-0.09287, 0.07221]
      yaw: [-0.4021, 0.2662]
goal:
- object: [cube]
  lifted: 0.05
  held: true
