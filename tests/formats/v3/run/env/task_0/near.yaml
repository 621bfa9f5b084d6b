instruction:
- Pick up the cube.
steps: 112
objects:
  red_cube:
    shape: box
    size:
    - 0.025
    color: red
    fixed: false
    start:
      x:
      - 0.19
      - 0.23
      y:
      - -0.03
      - 0.03
goal:
- object:
  - red_cube
  lifted: 0.03
  held: true
