"""People aim the jaws at an object's middle. From one fixed camera, little else shows how far off that object is."""

import numpy as np

from flowrl.envs.so101.kinematics import gripper_pose
from flowrl.envs.so101.twin.grasps import in_hand
from flowrl.envs.so101.twin.scene import Poses, Scene

_PUSH = 0.005  # metres by which the jaws usually push an object as they close
# How far a person's habit may be from that: between the jaws, along them, and as a share of the object's height.
_HABIT = np.array([0.005, 0.0015, 0.1])


class Aims:
    """The first grasp in each recording that the fit uses, or else in each that is `held_out`."""

    def __init__(self, scene: Scene, held_out: bool = False) -> None:
        chosen = np.flatnonzero(scene.held_out == held_out).tolist()
        self._grasps = [(episode, carry) for episode in chosen for carry in scene.carries[episode][:1]]
        self.moment = np.searchsorted(scene.episodes, [episode for episode, _ in self._grasps])
        self.place = np.array([scene.row(n, scene.label(carry.name), False) for n, carry in self._grasps]).astype(int)

    def residuals(self, scene: Scene, poses: Poses) -> np.ndarray:
        """(grasps, 3), in habits."""
        misses = []
        for episode, carry in self._grasps:
            half = scene.arm.extents[carry.name].half
            angles = scene.true(scene.grasps[episode, carry])
            point, axes = gripper_pose(scene.arm.model, scene.arm.data, angles)
            middle = np.append(scene.places[episode, scene.names.index(carry.name), :2], point[2])
            between, along, _ = (middle - point) @ axes - in_hand(half)
            height = (point[2] - scene.table_height) / (2 * half[2])
            anywhere = (0, np.ptp(half[:2]), 0)  # along a pen
            misses.append(np.array([between - _PUSH, along, height - 0.5]) / (_HABIT + anywhere))
        return np.reshape(misses, (-1, 3))

    def weights(self, squared: np.ndarray) -> np.ndarray:
        """All share one habit, so together they count once."""
        return 1 / (1 + squared / 25) / max(1, len(squared))
