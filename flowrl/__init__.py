"""Reinforcement-learning fine-tuning for flow-matching vision-language-action policies.

Importing this package registers the ``flowrl/...`` Gymnasium ids and nothing heavier, because every env worker of
``lerobot-eval`` imports it.

Tensor axes, throughout the source:

    B  decisions in a batch          K  denoising steps         S  steps replayed together
    H  positions in a chunk          N  executed positions      M  noise modes (N, or fewer for smooth noise)
    A  real action dimensions        D  padded action dimensions
    P  prefix tokens                 L  backbone layers that the expert reads
"""

from flowrl import envs as envs
