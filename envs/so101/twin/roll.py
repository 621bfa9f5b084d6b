"""Finds the zero of `wrist_roll`, which is wherever that joint stood in calibration."""

import copy
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.stats import entropy

from flowrl.envs.so101.twin.pixels import moving_parts
from flowrl.envs.so101.twin.scene import ROLL, Scene

_ROLLS = np.radians(np.arange(-165, 181, 15))
_FINE_ROLLS = np.radians(np.arange(-9, 10, 3))
_ROLL_MOMENTS = 32
_CLEARLY_BETTER = 0.1  # of the range of the scores over the turn
_SHADES = 6  # for each channel


def find_the_roll(scene: Scene, frames: Mapping[str, np.ndarray]) -> bool:
    """Try the whole turn, for the render that best explains the frames' colours. Returns whether that moved it."""
    chosen = np.random.default_rng(0).permutation(len(scene.moments))[:_ROLL_MOMENTS]
    looks = {}
    for name, clip in frames.items():
        looks[name] = (clip[chosen].astype(int) * _SHADES // 256) @ _SHADES ** np.arange(3)
        if not scene.cameras[name].on_gripper:
            looks[name] = (1 + looks[name]) * moving_parts(clip[chosen])

    def agreement(roll: float) -> float:
        some = copy.copy(scene)
        some.moments = [scene.moments[number] for number in chosen]
        _set_the_roll(some, roll)
        return sum(_information(np.stack([view.labels for view in some.views(name)]), looks[name]) for name in frames)

    scores = np.array([agreement(roll) for roll in _ROLLS])
    gain = scores.max() - agreement(scene.offsets[ROLL])
    # A zero near the usual one is left to the outlines, which place it more exactly.
    if not scene.expected_offsets[ROLL] and gain <= _CLEARLY_BETTER * np.ptp(scores):
        return False
    best = max(_ROLLS[scores.argmax()] + _FINE_ROLLS, key=agreement)
    has_moved = abs(best - scene.offsets[ROLL]) > np.radians(3)
    _set_the_roll(scene, best)
    scene.expected_offsets[ROLL] = best
    return bool(has_moved)


def _set_the_roll(scene: Scene, roll: float) -> None:
    """A camera on the gripper stays where it is in the room."""
    model = scene.arm.model
    back = Rotation.from_rotvec((scene.offsets[ROLL] - roll) * model.jnt_axis[ROLL]).as_matrix()
    scene.cameras = {
        name: replace(camera, position=back @ camera.position, axes=back @ camera.axes) if camera.on_gripper else camera
        for name, camera in scene.cameras.items()
    }
    scene.offsets = np.where(np.arange(6) == ROLL, roll, scene.offsets)
    scene.places = scene.guessed_places()


def _information(labels: np.ndarray, looks: np.ndarray) -> float:
    """That each pixel's label gives about its look."""
    kinds = looks.max() + 1
    counts = np.bincount((labels * kinds + looks).ravel(), minlength=(labels.max() + 1) * kinds).reshape(-1, kinds)
    return float(entropy(counts.sum(0)) + entropy(counts.sum(1)) - entropy(counts.ravel()))
