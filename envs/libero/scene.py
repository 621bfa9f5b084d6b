"""One task's simulator. It takes seconds to build and a gigabyte to keep, so a process's envs take turns in it."""

import contextlib
import functools
import gc
import io
import weakref
from typing import Any

import mujoco
import numpy as np

from flowrl.envs.foreign.cameras import Painter
from flowrl.envs.libero.controller import Controller
from flowrl.simulation.physics import Physics

_MOVING = mujoco.mjtState.mjSTATE_FULLPHYSICS | mujoco.mjtState.mjSTATE_WARMSTART
_INSTABILITIES = slice(int(mujoco.mjtWarning.mjWARN_BADQPOS), int(mujoco.mjtWarning.mjWARN_BADQACC) + 1)
_UNSEEN = 3  # a geom group
_GRAIN = 0.012  # metres, of the meshes in the lean style
_KEPT_SCENES = 3  # besides those that an env is using
_FREE_JOINT = 7  # numbers
_NEAR = 0.03  # metres: a second copy of each offset resolves this range
_LIVE = weakref.WeakValueDictionary[tuple[str, int], "Scene"]()


@functools.lru_cache(_KEPT_SCENES)
def shared_scene(file: str, fps: int) -> "Scene":
    """Of a task's BDDL `file`."""
    if (scene := _LIVE.get((file, fps))) is None:
        gc.collect()  # robosuite's objects refer to each other, so only this frees a scene that is out of use
        scene = _LIVE[file, fps] = Scene(file, fps)
    return scene


class Scene:
    def __init__(self, file: str, fps: int) -> None:
        from libero.libero.envs.env_wrapper import ControlEnv

        options = {"use_camera_obs": False, "has_offscreen_renderer": False, "hard_reset": False}
        with contextlib.redirect_stdout(io.StringIO()):  # it talks of downloads that it does not make
            self.task: Any = ControlEnv(file, control_freq=fps, **options).env
        self.model = self.task.sim.model._model
        self.data = self.task.sim.data._data
        self.substeps = round(1 / (fps * self.model.opt.timestep))
        self.model.geom_group[self.model.geom_group == 0] = _UNSEEN  # robosuite's collision shapes
        (robot,) = self.task.robots
        self.controller = Controller(self.model, self.data, robot)
        physics = Physics(self.model, self.data)
        # In the lean style the hand would become a box, which hides the fingers from the wrist's camera.
        physics.is_robot[self.model.body(robot.gripper.root_body).id :] = False
        self.painter = functools.cache(functools.partial(Painter, physics, grain=_GRAIN))
        """Takes a look and a size."""
        self.goals: list[list[str]] = self.task.parsed_problem["goal_state"]  # such as [in, milk_1, basket_1_region]
        self._fixtures = [self.model.body(fixture.root_body).id for fixture in self.task.fixtures]
        self._hand = self.data.body(robot.robot_model.eef_name)
        self._fingers = robot._ref_gripper_joint_pos_indexes
        self._matters = np.ones(self.model.nq, bool)
        for name in self.task.objects_dict.keys() - self.task.obj_of_interest:
            first = self.model.joint(self.task.objects_dict[name].joints[-1]).qposadr[0]
            self._matters[first : first + _FREE_JOINT] = False

    def place_objects(self, seed: int) -> None:
        """As LIBERO does in a newly built scene, where it has not yet moved the fixtures from the origin."""
        from robosuite.utils.errors import RandomizationError

        self.task.seed(seed)
        while True:
            self.model.body_pos[self._fixtures] = 0
            self.model.body_quat[self._fixtures] = (1, 0, 0, 0)
            with contextlib.suppress(RandomizationError):  # no room was left for an object
                self.task.reset()
                return

    def take_the_first_step(self, action: np.ndarray) -> np.ndarray:
        """With robosuite's controller, which aims from where the arm was before it was put at its start.

        Returns the fingers' commands.
        """
        gripper = self.task.robots[0].gripper
        gripper.current_action = np.zeros(2)
        self.task.step(action)
        return gripper.current_action.copy()

    def save(self) -> tuple[np.ndarray, np.ndarray]:
        """What moves, and the fixtures' poses."""
        moving = np.empty(mujoco.mj_stateSize(self.model, _MOVING))
        mujoco.mj_getState(self.model, self.data, moving, _MOVING)
        return moving, np.hstack([self.model.body_pos[self._fixtures], self.model.body_quat[self._fixtures]])

    def load(self, moving: np.ndarray, fixtures: np.ndarray) -> None:
        mujoco.mj_setState(self.model, self.data, moving, _MOVING)
        self.model.body_pos[self._fixtures] = fixtures[:, :3]
        self.model.body_quat[self._fixtures] = fixtures[:, 3:]

    def pose(self) -> None:
        """Bring positions and contacts up to date, after `load`."""
        mujoco.mj_fwdPosition(self.model, self.data)

    def has_diverged(self) -> bool:
        """Since this was last asked. MuJoCo resets such a state, and carries on."""
        counts = self.data.warning.number[_INSTABILITIES]
        diverged = bool(counts.any())
        counts[:] = 0
        return diverged

    def robot_state(self) -> np.ndarray:
        """lerobot's eight numbers: the hand's position, its orientation as an axis and an angle, and the fingers."""
        w, *axis = self._hand.xquat
        turn = np.multiply(axis, 2 / np.sinc(np.arccos(np.clip(w, -1, 1)) / np.pi))
        return np.concatenate([self.controller.position, turn, self.data.qpos[self._fingers]], dtype=np.float32)

    def position_of(self, name: str) -> np.ndarray:
        """Of an object, a fixture or a region."""
        return self.task.object_states_dict[name].get_geom_state()["pos"]

    def task_state(self) -> np.ndarray:
        """The offsets from the hand to what the goals name, and from each thing to its place; and the joints.

        Other objects are left out. They tell episodes apart, so a teacher would learn each episode by heart.
        """
        offsets = []
        for _, *names in self.goals:
            places = list(map(self.position_of, names))
            offsets += [place - self.controller.position for place in places] + list(np.diff(places, axis=0))
        return np.concatenate([*offsets, *_NEAR * np.tanh(np.divide(offsets, _NEAR)), self.data.qpos[self._matters]])
