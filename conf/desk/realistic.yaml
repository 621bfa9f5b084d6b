# @package env.desk
# For the so101 envs: an arm like those in public recordings. It starts folded, and its servos are soft and late.
first_pose: [-5, -95, 95, 65, 0, -8]
first_pose_spread: [4, 2, 2, 4, 4, 1]
stiffness: 15
damping: 0.6
backlash: 1
delay: 1
