"""The estimate of the desk that is being fitted, and how it looks at moments of the recordings.

Everything here is in the frame of the arm's base, so the table is at the height `Scene.table_height`.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from flowrl.envs.so101.env import SO101Env
from flowrl.envs.so101.lens import through_the_lens
from flowrl.envs.so101.tasks.task_file import TaskFile
from flowrl.envs.so101.twin.camera import Camera
from flowrl.envs.so101.twin.grasps import at_the_grasp, between_the_jaws, find_carries, first_contact, guess_places
from flowrl.envs.so101.twin.motion import Motion
from flowrl.envs.so101.twin.stands import Stands
from flowrl.envs.so101.units import arm_units

BACKGROUND, ARM, FIRST_OBJECT = 0, 1, 2  # the labels of pixels
ROLL = 4  # the joint whose zero may be anywhere
_HELD_OUT = 4  # one recording in so many
_APPROACHING = 4  # moments in each episode, besides its first
_CARRYING = 3
_USUAL_LAG = 0.06  # seconds
_SETTLING = 0.3  # seconds after a grasp, until late frames show it too
_OUT_OF_SIGHT = np.array([0, 0, -50.0])


@dataclass(frozen=True)
class Moment:
    episode: int  # among the scene's motions
    step: int
    resting: frozenset[str]  # the objects that are still where they began
    carried: frozenset[str] = frozenset()


@dataclass(frozen=True)
class View:
    """What a camera would see at one moment. Each is (height, width)."""

    labels: np.ndarray
    geoms: np.ndarray
    depth: np.ndarray


class Scene:
    """The attributes without an underscore are the estimate, and the fit changes them."""

    def __init__(self, arm: SO101Env, task: TaskFile, motions: Sequence[Motion]) -> None:
        self.arm = arm
        self.motions = motions
        self.carries = [find_carries(motion, task) for motion in motions]
        self.grasps = {
            (episode, carry): at_the_grasp(arm, motions[episode], carry)
            for episode, carries in enumerate(self.carries)
            for carry in carries
        }
        self.names = list(arm.extents)
        self.containers = [name for name, thing in task.objects.items() if thing.shape == "container"]
        self.offsets = np.zeros(6)  # radians: true minus reported
        self.expected_offsets = np.zeros(6)
        self.stretch = 0.0  # 1 if the readings were taken for degrees, and are in fact shares of each joint's range
        self.doubts_units = False  # whether that is fitted
        shares = arm_units("range")
        self._share_gain = np.append(np.degrees(np.ptp(shares.limits[:-1], axis=1)) / 200 - 1, 0)
        self._share_zero = np.median([motion.angles[0] for motion in motions], axis=0) * (np.arange(6) == ROLL)
        self.lag = _USUAL_LAG * motions[0].fps  # steps by which the frames are older than the joint readings
        self.table_height = 0.0
        self.slimness = 0.0  # metres by which the arm's edges in the frames lie inside its outline
        self.cameras: dict[str, Camera] = {}
        self.stands: dict[str, Stands] = {}  # of each camera
        self.places = self.guessed_places()  # (episodes, objects, 3): x, y and yaw, or NaN where unknown
        self.slips = np.zeros_like(self.places)  # of a carried object: see `between_the_jaws`
        self.moments = [moment for episode in range(len(motions)) for moment in self._choose_moments(episode)]
        grasping = np.flatnonzero(list(map(len, self.carries)))
        candidates = grasping if len(grasping) > 1 else np.arange(len(motions))
        self.held_out = np.isin(np.arange(len(motions)), candidates[1::_HELD_OUT])  # they only judge the fit

        model = arm.model
        roots = model.body_rootid[model.geom_bodyid]
        self._labels = np.append(np.where(roots == model.body("base").id, ARM, BACKGROUND), BACKGROUND).astype(np.uint8)
        for number, name in enumerate(self.names):
            self._labels[:-1][roots == model.body(name).id] = FIRST_OBJECT + number

    @property
    def episodes(self) -> np.ndarray:
        """Of each moment."""
        return np.array([moment.episode for moment in self.moments])

    def label(self, name: str) -> int:
        return FIRST_OBJECT + self.names.index(name)

    def row(self, episode: int, label: int, is_carried: bool) -> int:
        """Of an object's three unknowns, among the flattened `places` and then `slips`."""
        return (is_carried * len(self.motions) + episode) * len(self.names) + label - FIRST_OBJECT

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
            return [Moment(episode, step, frozenset()) for step in np.unique(steps.astype(int)).tolist()]
        known = {name for carry in carries for name in (carry.name, carry.place) if name}
        touched = {
            carry.name: first_contact(self.arm, motion, carry, self.places[episode, self.names.index(carry.name)])
            for carry in carries
        }
        phase = np.random.default_rng(episode).uniform(0.3, 1)  # so that the episodes show other poses
        first = carries[0]
        margin = _SETTLING * motion.fps
        approach = np.interp(np.arange(_APPROACHING) + phase, [0, _APPROACHING], [motion.sets_off, touched[first.name]])
        carrying = np.interp(np.arange(_CARRYING) + phase, [0, _CARRYING], [first.steps[0] + margin, first.steps[-1]])
        chosen = sorted({motion.sets_off, *approach.astype(int).tolist(), *carrying.astype(int).tolist()})
        return [
            Moment(
                episode,
                step,
                resting=frozenset(name for name in known if step < touched.get(name, np.inf)),
                carried=frozenset(carry.name for carry in carries if step in carry.steps),
            )
            for step in chosen
        ]

    def angles(self, moment: Moment, ahead: int = 0) -> np.ndarray:
        """The true ones, when its frame was taken, or the frame so many steps later."""
        recorded = self.motions[moment.episode].angles
        step, share = divmod(min(max(moment.step + ahead - self.lag, 0), len(recorded) - 1.001), 1)
        return self.true((1 - share) * recorded[int(step)] + share * recorded[int(step) + 1])

    def link_poses(self, ahead: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """The position (moments, bodies, 3) and the axes (moments, bodies, 3, 3) of each body of the arm."""
        model = self.arm.model
        data = self.arm.data
        positions = np.empty((len(self.moments), model.nbody, 3))
        axes = np.empty((len(self.moments), model.nbody, 9))
        for number, moment in enumerate(self.moments):
            data.qpos[:6] = self.angles(moment, ahead)
            mujoco.mj_kinematics(model, data)
            positions[number] = data.xpos
            axes[number] = data.xmat
        return positions, axes.reshape(*axes.shape[:2], 3, 3)

    def object_poses(self, links: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The middle (moments, objects, 3) and the axes (moments, objects, 3, 3) of each object, given `link_poses`."""
        heights = [self.table_height + self.arm.extents[name].half[2] for name in self.names]
        first = np.where([True, True, False], self.places, np.reshape(heights, (-1, 1)))
        first = np.where(np.isnan(self.places).any(-1, keepdims=True), _OUT_OF_SIGHT, first)
        turns = Rotation.from_rotvec((np.nan_to_num(self.places) * (0, 0, 1)).reshape(-1, 3))
        episodes = self.episodes
        middles, axes = first[episodes], turns.as_matrix().reshape(*first.shape, 3)[episodes]
        origins, gripper_axes = (each[:, self.arm.model.body("gripper").id] for each in links)
        steps = np.array([moment.step for moment in self.moments])
        for (episode, carry), angles in self.grasps.items():
            thing = self.names.index(carry.name)
            slip = self.slips[episode, thing]
            middle, turn = between_the_jaws(self.arm, self.true(angles), carry.name, heights[thing], slip)
            held = (episodes == episode) & (steps >= carry.steps.start)
            middles[held, thing] = origins[held] + gripper_axes[held] @ middle
            axes[held, thing] = gripper_axes[held] @ turn
        return middles, axes

    def posed(self) -> Iterator[int]:
        """Put the arm, the objects and the cameras as they were at each moment in turn, and yield its number."""
        model = self.arm.model
        data = self.arm.data
        for number, poses in enumerate(zip(*self.object_poses(self.link_poses()), strict=True)):
            for name, camera in self.cameras.items():
                stood = camera.at(self.stands[name].of_episodes[self.moments[number].episode])
                model.camera(name).pos = stood.position
                model.camera(name).fovy = stood.fovy
                mujoco.mju_mat2Quat(model.camera(name).quat, stood.axes.ravel())
            for name, middle, axes in zip(self.names, *poses, strict=True):
                self._put(name, middle, axes)
            data.qpos[:6] = self.angles(self.moments[number])
            mujoco.mj_kinematics(model, data)
            mujoco.mj_comPos(model, data)
            mujoco.mj_camlight(model, data)
            yield number

    def _put(self, name: str, middle: np.ndarray, axes: np.ndarray) -> None:
        position = middle - axes @ self.arm.extents[name].middle
        quat = np.empty(4)
        mujoco.mju_mat2Quat(quat, axes.ravel())
        self.arm.set_pose(name, position, quat)

    def view(self, camera: str, moment: int) -> View:
        """The `moment` has to be the one that was last posed."""
        arm = self.arm
        geoms, depth = self._as_filmed(
            functools.partial(arm.renderer.segment, arm.model, arm.data, camera), camera, moment
        )
        return View(self._labels[geoms], geoms, depth)

    def image(self, camera: str, moment: int) -> np.ndarray:
        arm = self.arm
        return self._as_filmed(
            lambda *size: (arm.renderer.render(arm.model, arm.data, camera, *size),), camera, moment
        )[0]

    def views(self, camera: str) -> list[View]:
        return [self.view(camera, moment) for moment in self.posed()]

    def _as_filmed(self, render: Callable[..., tuple[np.ndarray, ...]], camera: str, moment: int) -> list[np.ndarray]:
        fitted = self.cameras[camera]
        images = through_the_lens(render, self.arm.model, camera, fitted.size, fitted.lens)
        return [self.stands[camera].warped(image, self.moments[moment].episode) for image in images]


class Poses:
    """A scene's, each computed once."""

    def __init__(self, scene: Scene, links: Any = None) -> None:
        self.links = links or functools.cache(scene.link_poses)
        self.objects = functools.cache(lambda: scene.object_poses(self.links(0)))
