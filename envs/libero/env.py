"""A LIBERO suite as one Gymnasium env, whose seed also picks the task."""

import contextlib
import functools
import io
import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from flowrl.base.errors import require_choice
from flowrl.envs.foreign.base import space_of
from flowrl.envs.foreign.cameras import FILM_SIZE, size_for
from flowrl.envs.foreign.settings import LOOKS
from flowrl.envs.suite import Suite
from flowrl.simulation.gl import choose_backend

if TYPE_CHECKING:
    from flowrl.envs.libero.scene import Scene

_ARM_JOINTS = 7
_ARM_JITTER = 0.02  # rad, the standard deviation in LIBERO's stored initial states
_WAIT = np.array([0, 0, 0, 0, 0, 0, -1.0])
_STATE_SIZE = 256


@functools.cache
def _lerobots_tasks(options: str) -> dict[str, Any]:
    """lerobot's env for each task, by name. They are never built, and only say what the task is."""
    import draccus
    from lerobot.envs import EnvConfig
    from lerobot.sim.integrations.libero import env_fns

    config = draccus.decode(EnvConfig, {"type": "libero"} | json.loads(options) | {"init_states": True})
    with contextlib.redirect_stdout(io.StringIO()):
        suites = env_fns(config.task, 1, **config.sim_settings()["kwargs"])
    return {f"{suite}/{number}": make() for suite, tasks in suites.items() for number, (make,) in tasks.items()}


class LiberoSuite(Suite):
    """The episode's state is in this env's own arrays, and not in the shared scene.

    With `stored_starts`, seeds go round LIBERO's stored initial states, which are its test set. `LeRobotConfig`
    explains the other arguments.
    """

    sign_actions = (6,)  # the gripper's

    def __init__(
        self,
        options: Mapping[str, Any] | None = None,
        max_steps: int | None = None,
        look: str = "stock",
        image_size: int | Sequence[int] | None = None,
        stored_starts: bool = False,
        instruction: str | None = None,
    ) -> None:
        require_choice("env.look", look, LOOKS)
        choose_backend()  # before robosuite does
        tasks = _lerobots_tasks(json.dumps(dict(options or {})))
        self._tasks = list(tasks.values())
        first = self._tasks[0]
        self._max_steps = max_steps
        self._look = look
        self._size = size_for(look, image_size) or (first.observation_height, first.observation_width)
        self._stored_starts = stored_starts
        self._cameras = {first.camera_name_mapping[name]: name.removesuffix("_image") for name in first.camera_name}
        self._pixels = {name: np.zeros((*self._size, 3), np.uint8) for name in self._cameras}
        self.name_tasks(list(tasks))
        self.task_descriptions = [instruction or task.task_description for task in self._tasks]
        self.render_mode = "rgb_array"
        self.render_on_step = self.render_on_reset = True
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": first.control_freq}
        self.action_space = first.action_space
        self.observation_space = space_of({"pixels": self._pixels, "agent_pos": np.zeros(8, np.float32)})
        self._take_up(0)

    def _take_up(self, number: int) -> Any:
        task = self._tasks[number]
        self.task_description = self.task_descriptions[number]
        self._max_episode_steps = min(task._max_episode_steps, self._max_steps or task._max_episode_steps)
        return task

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[dict, dict]:
        from flowrl.envs.libero.scene import shared_scene  # which imports MuJoCo

        seed = int(self.np_random.integers(2**31)) if seed is None else seed
        task = self._take_up(self.choose_task(seed))
        turn = seed // self.task_count
        scene = self.scene = shared_scene(task._task_bddl_file, task.control_freq)
        scene.place_objects(seed)
        self._goal_orientation = scene.controller.orientation.copy()
        if self._stored_starts:
            scene.task.sim.set_state_from_flattened(task._init_states[turn % len(task._init_states)])
        else:
            scene.data.qpos[:_ARM_JOINTS] += self.np_random.normal(0, _ARM_JITTER, _ARM_JOINTS)
        self._fingers = scene.take_the_first_step(_WAIT)
        self._play([_WAIT] * (task.num_steps_wait - 1))  # until the objects have settled
        self._steps_left = self._max_episode_steps
        return self._observation(self.render_on_reset), {"is_success": False}

    def step(self, action: np.ndarray) -> tuple[dict, float, bool, bool, dict]:
        self._take_the_scene()
        self._play([action])
        self._steps_left -= 1
        success = bool(self.scene.task._check_success())
        observation = self._observation(self.render_on_step)
        return observation, float(success), success, self._steps_left <= 0, {"is_success": success}

    def _play(self, actions: Sequence[np.ndarray]) -> None:
        scene = self.scene
        for action in actions:
            scene.controller.play(action, self._goal_orientation, self._fingers, scene.substeps)
        if scene.has_diverged():
            raise FloatingPointError("The simulation diverged.")
        self._moving, self._fixtures = scene.save()
        self._robot_state = scene.robot_state()

    def _take_the_scene(self) -> "Scene":
        self.scene.load(self._moving, self._fixtures)
        return self.scene

    def _posed_scene(self) -> "Scene":
        self._take_the_scene().pose()
        return self.scene

    def observe(self) -> dict[str, Any]:
        return self._observation(render=True)

    def _observation(self, render: bool) -> dict[str, Any]:
        if render:
            self._pixels = dict(zip(self._cameras, self._views(list(self._cameras.values()), self._size), strict=True))
        return {"pixels": self._pixels, "agent_pos": self._robot_state}

    def render(self) -> Any:
        return self._views(list(self._cameras.values())[:1], FILM_SIZE)[0]

    def _views(self, cameras: Sequence[str], size: tuple[int, int]) -> list[np.ndarray]:
        """lerobot turns robosuite's upside-down frames by half a turn, which leaves them mirrored."""
        scene = self._take_the_scene()
        scene.task._post_process()  # which lights a stove that is on
        painter = scene.painter(self._look, self._size)
        with painter.filming() if size != self._size else contextlib.nullcontext():
            return [painter(camera)[:, ::-1].copy() for camera in cameras]

    def privileged_state(self) -> np.ndarray:
        state = np.append(self._fingers[0], self._posed_scene().task_state())
        return self.padded(state, _STATE_SIZE, "Leave it out.").astype(np.float32)

    def expert_action(self) -> np.ndarray:
        from flowrl.envs.libero.expert import carry

        return carry(self._posed_scene(), is_closing=self._fingers[0] < 0)

    @property
    def model(self) -> Any:
        """With `data`, it is where flowrl looks for MuJoCo, in order to save and restore an episode."""
        return self.scene.model

    @property
    def data(self) -> Any:
        return self._take_the_scene().data
