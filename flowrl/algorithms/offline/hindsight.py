"""Labels for the frames in which a policy went wrong, from the correction that followed.

A person takes over too late to show what the policy should have done. But they back up, and come through nearly the
same poses in the same scene. What they did from there is the label for the policy's own frames.
"""

import itertools

import numpy as np
from scipy.spatial.distance import cdist

from flowrl.algorithms.offline.weights import stretches
from flowrl.data.trajectory import Trajectory

_NEAR = 0.8  # between two states, in units of their spread
_HEADING_SECONDS = 0.2
_REACTION_SECONDS = 0.7  # after the mistake, when empty jaws that rise could pass for a correction's full ones


def label_steps(attempt: Trajectory, weights: np.ndarray, fps: float, spread: np.ndarray, seconds: float) -> np.ndarray:
    """For each step, the one at which its label begins: a correction's that passes near and the same way, or itself.

    Only the `seconds` before a takeover are relabelled, and only from a correction that has `weights`.
    """
    steps = np.arange(len(attempt))
    poses = np.divide(attempt.states, spread, out=np.zeros_like(attempt.states), where=spread > 0)
    headings = poses.take(steps + max(1, round(_HEADING_SECONDS * fps)), axis=0, mode="clip") - poses
    for (before, _), (correction, by_hand) in itertools.pairwise(stretches(attempt)):
        if by_hand and weights[correction.start] > 0:
            seconds_left = (correction.start - steps[before]) / fps
            wrong = steps[before][(seconds_left > _REACTION_SECONDS) & (seconds_left <= seconds)]
            distances = cdist(poses[wrong], poses[correction])
            distances[headings[wrong] @ headings[correction].T <= 0] = np.inf
            is_near = distances.min(1) < _NEAR
            steps[wrong[is_near]] = correction.start + distances.argmin(1)[is_near]
    return steps
