"""The estimate of the desk that is being fitted, and how it looks at moments of the recordings.

Everything here is in the frame of the arm's base, so the table is at the height `Scene.table_height`.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import mujoco
import numpy as np

from flowrl.envs.so101.env import SO101Env
from flowrl.envs.so101.kinematics import gripper_pose, yaw_matrix
from flowrl.envs.so101.lens import through_the_lens
from flowrl.envs.so101.twin.camera import Camera
from flowrl.envs.so101.twin.grasps import Carry, first_contact, guess_places
from flowrl.envs.so101.twin.motion import Motion
from flowrl.envs.so101.units import arm_units

BACKGROUND, ARM, FIRST_OBJECT = 0, 1, 2  # the labels of pixels
ROLL = 4  # the joint whose zero may be anywhere
_APPROACHING = 4  # moments in each episode, besides its first
_CARRYING = 3
_OUT_OF_SIGHT = np.array([0, 0, -50.0])


@dataclass(frozen=True)
class Moment:
    episode: int  # among the scene's motions
    step: int
    resting: frozenset[str]  # the objects that are still where they began


@dataclass(frozen=True)
class View:
    """What a camera would see at one moment. Each is (height, width)."""

    labels: np.ndarray
    geoms: np.ndarray
    depth: np.ndarray


class Scene:
    """The attributes without an underscore are the estimate, and the fit changes them."""

    def __init__(self, arm: SO101Env, motions: Sequence[Motion], carries: Sequence[list[Carry]]) -> None:
        self.arm = arm
        self.motions = motions
        self.carries = carries
        self.names = list(arm.extents)
        self.offsets = np.zeros(6)  # radians: true minus reported
        self.expected_offsets = np.zeros(6)
        self.stretch = 0.0  # 1 if the readings were taken for degrees, and are in fact shares of each joint's range
        self.doubts_units = False  # whether that is fitted
        shares = arm_units("range")
        self._share_gain = np.append(np.degrees(np.ptp(shares.limits[:-1], axis=1)) / 200 - 1, 0)
        self._share_zero = np.median([motion.angles[0] for motion in motions], axis=0) * (np.arange(6) == ROLL)
        self.lag = 0.0  # steps by which the frames are older than the joint readings
        self.table_height = 0.0
        self.slimness = 0.0  # metres by which the real arm's outline lies inside that of our boxes
        self.cameras: dict[str, Camera] = {}
        self.places = self.guessed_places()  # (episodes, objects, 3): x, y and yaw, or NaN where unknown
        self.moments = [moment for episode in range(len(motions)) for moment in self._choose_moments(episode)]

        model = arm.model
        roots = model.body_rootid[model.geom_bodyid]
        self._labels = np.append(np.where(roots == model.body("base").id, ARM, BACKGROUND), BACKGROUND).astype(np.uint8)
        for number, name in enumerate(self.names):
            self._labels[:-1][roots == model.body(name).id] = FIRST_OBJECT + number

    def true(self, reported: np.ndarray) -> np.ndarray:
        return reported + self.stretch * self._share_gain * (reported - self._share_zero) + self.offsets

    def guessed_places(self) -> np.ndarray:
        places = np.full((len(self.motions), len(self.names), 3), np.nan)
        for episode, (motion, carries) in enumerate(zip(self.motions, self.carries, strict=True)):
            for name, place in guess_places(self.arm, self.true(motion.angles), carries).items():
                places[episode, self.names.index(name)] = place
        return places

    def _choose_moments(self, episode: int) -> list[Moment]:
        motion = self.motions[episode]
        carries = self.carries[episode]
        if not carries:
            steps = np.linspace(0, len(motion.angles) - 1, 1 + _APPROACHING + _CARRYING)
            return [Moment(episode, int(step), frozenset()) for step in steps]
        known = {name for carry in carries for name in (carry.name, carry.place) if name}
        touched = {
            carry.name: first_contact(self.arm, motion, carry, self.places[episode, self.names.index(carry.name)])
            for carry in carries
        }
        phase = np.random.default_rng(episode).uniform(0.3, 1)  # so that the episodes show other poses
        first = carries[0]
        approach = np.interp(np.arange(_APPROACHING) + phase, [0, _APPROACHING], [motion.sets_off, touched[first.name]])
        carrying = np.interp(np.arange(_CARRYING) + phase, [0, _CARRYING], [first.steps[0], first.steps[-1]])
        chosen = sorted({0, *approach.astype(int).tolist(), *carrying.astype(int).tolist()})
        return [Moment(episode, step, frozenset(n for n in known if step < touched.get(n, np.inf))) for step in chosen]

    def angles(self, moment: Moment) -> np.ndarray:
        """The true ones, when the frame was taken."""
        recorded = self.motions[moment.episode].angles
        before, after = recorded[max(0, moment.step - 2)], recorded[min(moment.step + 1, len(recorded) - 1)]
        return self.true(recorded[moment.step] - self.lag * (after - before) / 3)

    def link_poses(self) -> tuple[np.ndarray, np.ndarray]:
        """The position (moments, bodies, 3) and the axes (moments, bodies, 3, 3) of each body of the arm."""
        model = self.arm.model
        data = self.arm.data
        positions = np.empty((len(self.moments), model.nbody, 3))
        axes = np.empty((len(self.moments), model.nbody, 9))
        for number, moment in enumerate(self.moments):
            data.qpos[:6] = self.angles(moment)
            mujoco.mj_kinematics(model, data)
            positions[number] = data.xpos
            axes[number] = data.xmat
        return positions, axes.reshape(*axes.shape[:2], 3, 3)

    def pose(self, moment: Moment) -> None:
        """Put the arm, the objects and the cameras as they were at this moment."""
        model = self.arm.model
        data = self.arm.data
        for name, place in zip(self.names, self.places[moment.episode], strict=True):
            self._put(name, *self._object_pose(moment, name, place))
        for name, camera in self.cameras.items():
            model.camera(name).pos = camera.position
            model.camera(name).fovy = camera.fovy
            mujoco.mju_mat2Quat(model.camera(name).quat, camera.axes.ravel())
        data.qpos[:6] = self.angles(moment)
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        mujoco.mj_camlight(model, data)

    def _object_pose(self, moment: Moment, name: str, place: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of its middle."""
        if np.isnan(place).any():
            return _OUT_OF_SIGHT, np.eye(3)
        middle = np.append(place[:2], self.table_height + self.arm.extents[name].half[2])
        axes = yaw_matrix(place[2])
        for carry in self.carries[moment.episode]:
            if carry.name == name and moment.step >= carry.steps.start:
                at_the_grasp = self.true(self.motions[moment.episode].angles[carry.steps.start])
                then, then_axes = gripper_pose(self.arm.model, self.arm.data, at_the_grasp)
                now, now_axes = gripper_pose(self.arm.model, self.arm.data, self.angles(moment))
                turn = now_axes @ then_axes.T
                return now + turn @ (middle - then), turn @ axes
        return middle, axes

    def _put(self, name: str, middle: np.ndarray, axes: np.ndarray) -> None:
        position = middle - axes @ self.arm.extents[name].middle
        quat = np.empty(4)
        mujoco.mju_mat2Quat(quat, axes.ravel())
        self.arm.set_pose(name, position, quat)

    def view(self, camera: str) -> View:
        """At the moment that was last posed."""
        arm = self.arm
        lens = self.cameras[camera]
        segment = functools.partial(arm.renderer.segment, arm.model, arm.data, camera)
        geoms, depth = through_the_lens(segment, arm.model, camera, lens.size, lens.distortion)
        return View(self._labels[geoms], geoms, depth)

    def image(self, camera: str) -> np.ndarray:
        arm = self.arm
        lens = self.cameras[camera]

        def render(*size: int) -> tuple[np.ndarray]:
            return (arm.renderer.render(arm.model, arm.data, camera, *size),)

        return through_the_lens(render, arm.model, camera, lens.size, lens.distortion)[0]

    def views(self, camera: str) -> list[View]:
        views = []
        for moment in self.moments:
            self.pose(moment)
            views.append(self.view(camera))
        return views
