"""The three SO-101 tasks: their objects, their starts and what counts as success."""

import mujoco
import numpy as np

from flowrl.envs.so101 import scene
from flowrl.envs.so101.env import SO101Env
from flowrl.envs.so101.expert import Waypoint, pick_waypoints, place_waypoints, trajectory

CUBE_AREA = np.array([[0.17, -0.08], [0.26, 0.08]])  # 9 x 16 cm
CUBE_YAW = 0.3
BOWL_AREA = np.array([[0.12, 0.15], [0.18, 0.18]])
LIFT = 0.05  # between the table and the cube's underside
CUBE_GAP = 0.07  # between the centres of two cubes: room for the open jaws


class SO101Pick(SO101Env):
    """Hold the cube 5 cm above the table."""

    default_instruction = "Pick up the cube."

    def _add_objects(self, spec: mujoco.MjSpec) -> None:
        scene.add_cube(spec, "red")

    def _place_objects(self) -> None:
        self._put_cube("red_cube", self.np_random.uniform(*CUBE_AREA))

    def _put_cube(self, name: str, xy: np.ndarray) -> None:
        yaw = self.np_random.uniform(-CUBE_YAW, CUBE_YAW)
        self.data.joint(name).qpos = [*xy, scene.CUBE_HALF, *scene.yaw_quat(yaw)]

    def _goal_met(self) -> bool:
        return bool(self.cube.xpos[2] >= LIFT + scene.CUBE_HALF) and self._pads_touching() == 2

    def goal(self) -> np.ndarray:
        return np.append(self.cube.xpos[:2], LIFT + 2 * scene.CUBE_HALF)

    def expert_actions(self, rng: np.random.Generator, aim_error: float = 0.0) -> np.ndarray:
        """The scripted expert's (steps, 6) actions from a fresh start, aiming with a std of `aim_error` metres."""
        return self.units.from_radians(trajectory(self, self._waypoints(rng, aim_error)))

    def _waypoints(self, rng: np.random.Generator, aim_error: float) -> list[Waypoint]:
        return pick_waypoints(self, rng, aim_error)


class SO101PickColor(SO101Pick):
    """Of a red and a blue cube, lift the one that the instruction names."""

    default_instruction = "Pick up the {color} cube."

    def _add_objects(self, spec: mujoco.MjSpec) -> None:
        for color in scene.COLORS:
            scene.add_cube(spec, color)

    def _place_objects(self) -> None:
        spots = np.zeros((2, 2))
        while abs(spots[0, 1] - spots[1, 1]) < CUBE_GAP:
            spots = self.np_random.uniform(*CUBE_AREA, size=(2, 2))
        for color, xy in zip(scene.COLORS, spots, strict=True):
            self._put_cube(f"{color}_cube", xy)
        self.target = f"{self.np_random.choice(list(scene.COLORS))}_cube"


class SO101Place(SO101Pick):
    """Leave the cube lying in the bowl."""

    default_instruction = "Put the cube in the bowl."

    def _add_objects(self, spec: mujoco.MjSpec) -> None:
        super()._add_objects(spec)
        scene.add_bowl(spec)

    def _place_objects(self) -> None:
        super()._place_objects()
        self.data.mocap_pos[0, :2] = self.np_random.uniform(*BOWL_AREA)

    def _goal_met(self) -> bool:
        x, y, z = self.cube.xpos - self.data.mocap_pos[0]
        return bool(np.hypot(x, y) < scene.BOWL_RADIUS and z < scene.BOWL_HEIGHT) and self._pads_touching() == 0

    def goal(self) -> np.ndarray:
        return np.append(self.data.mocap_pos[0, :2], scene.CUBE_HALF)

    def _waypoints(self, rng: np.random.Generator, aim_error: float) -> list[Waypoint]:
        return pick_waypoints(self, rng, aim_error) + place_waypoints(self, rng, aim_error)
