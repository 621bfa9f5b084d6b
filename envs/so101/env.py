"""The SO-101 arm at work on any task: its cameras, stepping and the success count."""

import functools
import math
import pkgutil
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import mujoco
import numpy as np
from gymnasium import spaces
from PIL import Image, ImageOps

from flowrl.envs import is_task_file
from flowrl.envs.rendering import Renderer, shared_renderer
from flowrl.envs.so101 import scene
from flowrl.envs.so101.cameras import CAMERAS, aim_cameras, resolve_poses
from flowrl.envs.so101.clutter import add_clutter, scatter
from flowrl.envs.so101.desk import Desk, adapt_arm, furnish, set_servo_response
from flowrl.envs.so101.expert import trajectory
from flowrl.envs.so101.extents import Extent, measure
from flowrl.envs.so101.goals import HOLD_STEPS, Goal, privileged_state
from flowrl.envs.so101.kinematics import GRASP_POINT
from flowrl.envs.so101.layout import Layout, add_sensors, sizes_of
from flowrl.envs.so101.limits import Limits, Watchdog
from flowrl.envs.so101.mechanisms import HANDLE, TRAY, part
from flowrl.envs.so101.photographs import read_photo
from flowrl.envs.so101.randomize import Randomization, Randomizer, prepare
from flowrl.envs.so101.replays import read_replays, retarget
from flowrl.envs.so101.task import Task
from flowrl.envs.so101.tasks import FileTask
from flowrl.envs.so101.trial import try_task
from flowrl.envs.so101.units import JOINTS, arm_units

FPS = 30
SUBSTEPS = 5
MAX_IMAGE_SIDE = 4096
HOME = np.array([0.0, -0.55, 0.35, 1.45, 0.0, 0.3])
START_JITTER = 0.08  # rad, on every joint
_WRIST = JOINTS.index("wrist_flex")
_WRIST_STEP = np.radians(1)
_CLEARING_TRIES = 60
_SOLVED_TRIES = 100

Observation = dict[str, Any]


class SO101Env(gymnasium.Env):
    """An SO-101 follower under joint-position control at 30 Hz, observed the way lerobot expects.

    Args:
        task: A task's YAML file, a `Task`, or the ``module:Class`` that makes one.
        image_size: Side of the square camera images, or their (height, width).
        cameras: Which are observed: ``front``, ``wrist``, or any that `camera_poses` adds.
        units: ``degrees``, ``range`` or ``radians``; see `JointUnits`.
        camera_poses: Fields of `CameraPose` by camera, such as ``{"front": {"position": [0.5, 0.1, 0.3]}}``.
        randomize: Fields of `Randomization`.
        meshes: Path of the maker's MJCF file, to render the arm with its meshes.
        instruction: Replaces the task's own. ``{object}`` and ``{color}`` in it stand for the object to move.
        render_size: Height of the picture that `render` returns.
        desk: Fields of `Desk`.
        limits: Fields of `Limits`.
        replays: The file of replayed recordings that `flowrl.match` writes. The expert then follows those.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": FPS}  # noqa: RUF012
    joint_names = tuple(f"{joint}.pos" for joint in JOINTS)

    def __init__(
        self,
        task: Task | str,
        image_size: int | Sequence[int] = 64,
        cameras: Sequence[str] = ("front", "wrist"),
        units: str = "degrees",
        camera_poses: Mapping[str, Mapping[str, Any]] | None = None,
        randomize: Mapping[str, float] | None = None,
        meshes: str | None = None,
        instruction: str | None = None,
        render_mode: str | None = "rgb_array",
        render_size: int = 192,
        desk: Mapping[str, Any] | None = None,
        limits: Mapping[str, float] | None = None,
        replays: str | None = None,
    ) -> None:
        self._size = (image_size, image_size) if isinstance(image_size, int) else tuple(image_size)
        if len(self._size) != 2 or not all(1 <= side <= MAX_IMAGE_SIDE for side in (*self._size, render_size)):
            raise ValueError(f"image_size must be a side or [height, width] from 1 to {MAX_IMAGE_SIDE}: {image_size}.")
        poses = resolve_poses(camera_poses or {})
        if not cameras or not set(cameras) <= set(poses):
            raise ValueError(f"cameras must be some of {list(poses)}, not {list(cameras)}. camera_poses adds others.")
        self.render_mode = render_mode
        self._task = _resolve(task)
        self._is_the_users = not isinstance(task, str) or Path(task).parent != Path(__file__).with_name("task_files")
        self._instruction = instruction
        self._wording = self._task.instruction
        self._max_episode_steps = self._task.steps
        self.render_on_step = True
        """Clear this to make `step` repeat the last images, and call `observe` when the policy is queried."""
        self.render_on_reset = True
        """The same for `reset`, in episodes whose images are not needed."""
        self._pixels: dict[str, np.ndarray] = {}
        self._cameras = tuple(cameras)
        self._render_size = render_size
        self._renderer: Renderer | None = None

        self._desk = Desk(**desk or {})
        spread = Randomization(**randomize or {})
        self.is_randomised = spread != Randomization()
        self.longest_delay = self._desk.delay + int(spread.delay)
        self.replays = replays
        fixed = [name for name in cameras if poses[name].mount == "table"]
        if stray := set(self._desk.backgrounds) - {name for name in poses if poses[name].mount == "table"}:
            raise ValueError(f"desk.backgrounds names {sorted(stray)}. Only a camera on the table can have one.")
        spec = scene.arm_spec()
        if meshes is not None:
            scene.use_maker_meshes(spec, meshes)
        adapt_arm(spec, self._desk)
        aim_cameras(spec, camera_poses or {})
        before = len(spec.worldbody.bodies)
        self._task.add_objects(spec)
        names = [body.name for body in spec.worldbody.bodies[before:] if body.name]
        names += [part(name, which) for name in names for which in (TRAY, HANDLE) if spec.body(part(name, which))]
        furnish(spec, self._desk, bool(spread.textures), next(iter(fixed), "front"))
        clutter = add_clutter(spec, "desk/clutter", self._desk.clutter)
        prepare(spec, spread)
        add_sensors(spec, names)
        spec.option.timestep = 1 / (FPS * SUBSTEPS)
        spec.visual.global_.offheight, spec.visual.global_.offwidth = (max(side, render_size) for side in self._size)
        spec.memory = (1 + len(names) // 3 + len(spec.meshes) // 16) << 20
        self.model = spec.compile()
        self.data = mujoco.MjData(self.model)
        scatter(self.model, clutter, len(clutter), np.random.default_rng(0), self._desk.workspace)
        if self._desk.stiffness is not None:
            set_servo_response(self.model, self._desk.stiffness, self._desk.damping)
        is_object = np.isin(self.model.body_rootid, [self.model.body(name).id for name in names])
        self.model.geom_friction[:, 0] *= self._desk.friction
        self.model.body_mass[is_object] *= self._desk.mass
        self.model.body_inertia[is_object] *= self._desk.mass
        mujoco.mj_setConst(self.model, self.data)
        self._randomizer = Randomizer(self.model, spread, self._desk, list(poses))
        self.watchdog = Watchdog(self.model, self.data, Limits(**limits or {}))
        self.extents = self._nominal_extents = {name: measure(self.model, name) for name in names}
        self._sizes = sizes_of(self.extents)
        self.target = names[0]
        """The name of the object to move."""
        self.solved_starts = 0
        """How many initial states the last reset passed over, because they met the goal."""
        self.stage = 0
        """How many of the task's goals have been reached, where it has several in order."""
        self._last_stage = len(self._task.file.then) if isinstance(self._task, FileTask) else 0
        self._held_for = 0
        # Looking a part up costs as much as a physics step, so these views are made once.
        self._gripper = self.data.body("gripper")
        self._controls = self.data.ctrl
        self._angles = self.data.qpos[: len(JOINTS)]
        first, last = int(mujoco.mjtWarning.mjWARN_BADQPOS), int(mujoco.mjtWarning.mjWARN_BADQACC)
        self._instabilities = self.data.warning.number[first : last + 1]
        self._bodies = {name: self.data.body(name) for name in names}

        self.units = arm_units(units)
        low, high = self.units.from_radians(self.model.jnt_range[: len(JOINTS)].T)
        self.action_space = spaces.Box(low, high)
        slack = (high - low) / 4  # joint limits are soft
        images: dict[str, Any] = {name: spaces.Box(0, 255, (*self._size, 3), np.uint8) for name in self._cameras}
        self.observation_space = spaces.Dict(
            pixels=spaces.Dict(images), agent_pos=spaces.Box(low - slack, high + slack)
        )

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Observation, dict]:
        self.begin(seed)
        return self._observation(self.render_on_reset), {"is_success": False}

    def begin(self, seed: int | None) -> None:
        """Reset, without an observation."""
        super().reset(seed=seed)
        # A generator of its own, so that a seed gives the same start with and without randomisation.
        self._randomizer.apply(self.data, self.np_random.spawn(1)[0])
        mujoco.mj_resetData(self.model, self.data)
        self.servos = self._randomizer.servos
        scales = self._randomizer.scales
        self._angles[:] = self._draw_first_pose()
        self.extents = self._nominal_extents | {
            name: Extent(self._nominal_extents[name].low * scale, self._nominal_extents[name].high * scale)
            for name, scale in scales.items()
        }
        self._sizes = sizes_of(self.extents)
        self.solved_starts = self.stage = 0
        while self.solved_starts < _SOLVED_TRIES:
            self._task.place_objects(self)
            if self._desk.first_pose:
                self._clear_the_arm()
            self.target, self._wording = self._task.choose(self)
            self._controls[:] = self._angles
            mujoco.mj_forward(self.model, self.data)
            if not self._task.goal_met(self):
                break
            self.solved_starts += 1
        self.servos.hold(self._angles)
        self.watchdog.reset()
        self._held_for = 0

    def try_task(self) -> list[str]:
        """Refuses a user's task that cannot be done, and returns any warnings about it. Reset afterwards."""
        if not self._is_the_users or not isinstance(self._task, FileTask):
            return []
        switches = self.render_on_step, self.render_on_reset
        self.render_on_step = self.render_on_reset = False
        warnings = try_task(self, self._task)
        self.render_on_step, self.render_on_reset = switches
        return warnings

    def _draw_first_pose(self) -> np.ndarray:
        desk = self._desk
        jitter = self.np_random.uniform(-1, 1, len(JOINTS))
        if desk.first_pose is None:
            return HOME + START_JITTER * jitter
        angles = np.radians(desk.first_pose + desk.first_pose_spread * jitter) + self.servos.offsets
        return angles.clip(*self.model.jnt_range[: len(JOINTS)].T)

    def _clear_the_arm(self) -> None:
        """A folded arm rests near the table. Raise its wrist out of that, and place the objects again out of it."""
        table = self.model.geom("table").id
        for _ in range(_CLEARING_TRIES):
            mujoco.mj_fwdPosition(self.model, self.data)
            touched = self.watchdog.arm_touches()
            if not touched:
                return
            if table in touched:
                self._angles[_WRIST] -= _WRIST_STEP
            else:
                self._task.place_objects(self)

    def step(self, action: np.ndarray) -> tuple[Observation, float, bool, bool, dict]:
        action = np.asarray(action)
        if action.shape != (len(JOINTS),) or not math.isfinite(sum(action.tolist())):
            raise ValueError(f"An action is {len(JOINTS)} finite joint positions, not {action!r}.")
        self._controls[:] = self.servos.pass_on(self.units.to_radians(action))  # MuJoCo clamps it to the joint ranges
        mujoco.mj_step(self.model, self.data, SUBSTEPS)
        if any(self._instabilities.tolist()):  # MuJoCo resets such a state, and carries on
            raise FloatingPointError("The simulation diverged.")
        self._held_for = self._held_for + 1 if self._task.goal_met(self) else 0
        if self._held_for >= HOLD_STEPS and self.stage < self._last_stage:
            self.stage += 1
            self._held_for = 0
        success = self._held_for >= HOLD_STEPS
        terminated = success or self.watchdog.trips()
        return self._observation(self.render_on_step), float(success), terminated, False, {"is_success": success}

    def observe(self) -> Observation:
        return self._observation(draw=True)

    def _observation(self, draw: bool) -> Observation:
        if draw or not self._pixels:
            self._pixels = self._draw(self._cameras, *self._size)
        return {"pixels": self._pixels, "agent_pos": self._joints()}

    def render(self) -> Any:
        """The cameras' views side by side, for people to watch."""
        shown = tuple(CAMERAS) if set(self._cameras) <= set(CAMERAS) else self._cameras
        return np.hstack(list(self._draw(shown, self._render_size, self._render_size).values()))

    def close(self) -> None:
        self._renderer = None

    def put(self, name: str, place: Sequence[float] | np.ndarray, yaw: float = 0.0, height: float = 0.0) -> None:
        """Stand an object on the table, or so high above it, with its middle over the (x, y) of `place`."""
        extent = self.extents[name]
        turn = np.array(scene.yaw_quat(yaw))
        offset = np.empty(3)
        mujoco.mju_rotVecQuat(offset, extent.middle, turn)
        self.set_pose(name, np.append(np.asarray(place) - offset[:2], height - extent.low[2]), turn)

    def set_pose(self, name: str, position: np.ndarray, quat: np.ndarray) -> None:
        if (mocap := self.model.body(name).mocapid[0]) >= 0:
            self.data.mocap_pos[mocap] = position
            self.data.mocap_quat[mocap] = quat
        else:
            self.data.joint(name).qpos = [*position, *quat]

    def goal_on_arrays(self) -> Goal | None:
        """The task's goal, unless Python code of the user's decides it, or there are several in order."""
        task = self._task
        return task.file_goal if type(task) is FileTask and not (task.file.python.goal_met or task.file.then) else None

    def layout(self) -> Layout:
        """As of the last step or `mj_forward`."""
        return Layout(list(self.extents), self.data.sensordata.copy(), self._sizes, self.target)

    def middle(self, name: str) -> np.ndarray:
        """Of an object's bounding box, where it is now."""
        body = self._bodies[name]
        return body.xpos + body.xmat.reshape(3, 3) @ self.extents[name].middle

    def move_arm(self, joints: np.ndarray) -> None:
        """Put the arm, at rest, where it reports these positions."""
        self._controls[:] = self._angles[:] = self.units.to_radians(joints) + self.servos.offsets
        self.data.qvel[:] = 0
        self.servos.hold(self._angles)
        mujoco.mj_forward(self.model, self.data)

    @property
    def cube(self) -> Any:
        """MuJoCo's live view of the object that has to be moved."""
        return self._bodies[self.target]

    @property
    def task_description(self) -> str:
        return self._filled(self._instruction or self._wording, self.target)

    @property
    def task_descriptions(self) -> list[str]:
        """Every instruction that an episode may have, as far as the task tells."""
        if not isinstance(self._task, FileTask):
            return [self.task_description]
        wordings = [self._instruction] if self._instruction else self._task.file.instruction
        return [self._filled(wording, name) for wording in wordings for name in self._task.file.goal[0].object]

    def _filled(self, wording: str, target: str) -> str:
        return wording.replace("{object}", target.replace("_", " ")).replace("{color}", self._task.color_of(target))

    @property
    def renderer(self) -> Renderer:
        if self._renderer is None:
            assets = zlib.crc32(self.model.tex_data), zlib.crc32(self.model.mesh_vert)
            self._renderer = shared_renderer(self.model, assets, effects=self._desk.shadows)
        return self._renderer

    def goal(self) -> np.ndarray:
        return self._task.goal(self)

    def expert_actions(self, rng: np.random.Generator, aim_error: float = 0.0) -> np.ndarray:
        """The expert's (steps, 6) actions from a fresh start, aiming with a std of `aim_error` metres."""
        if self.replays:
            angles = retarget(self, read_replays(self.replays), np.radians(self._desk.joint_offsets), rng, aim_error)
        else:
            angles = trajectory(self, self._task.waypoints(self, rng, aim_error))
        return self.units.from_radians(angles - self.servos.offsets)

    def privileged_state(self) -> np.ndarray:
        """What only the simulator knows, scaled to about 1. Critics and the coach read it; the policy never does."""
        return privileged_state(self.layout(), self.goal(), self._held_for, self._task.other_state(self))

    def potential(self) -> float:
        """Progress from 0 to 1, for potential-based shaping: reach the cube, hold it, bring it to the goal."""
        cube = self.middle(self.target)
        reach, carry = (1 - math.tanh(15 * math.dist(cube, place)) for place in (self.grasp_point(), self.goal()))
        return (reach + (self.pads_touching() == 2) + carry) / 3

    def grasp_point(self) -> np.ndarray:
        return self._gripper.xpos + self._gripper.xmat.reshape(3, 3) @ GRASP_POINT

    def pads_touching(self, name: str | None = None) -> int:
        """How many of the two jaws touch this object, or the one to move."""
        return int(self.layout()[name or self.target].pads)

    def _joints(self) -> np.ndarray:
        return self.units.from_radians(self.servos.read(self._angles))

    def _draw(self, cameras: Sequence[str], height: int, width: int) -> dict[str, np.ndarray]:
        return {name: self._randomizer.recolor(name, self._view(name, height, width)) for name in cameras}

    def _view(self, camera: str, height: int, width: int) -> np.ndarray:
        photo = self._desk.backgrounds.get(camera)
        if photo is None or self._randomizer.dressed:
            return self.renderer.render(self.model, self.data, camera, height, width)
        return self.renderer.render_over(self.model, self.data, camera, _background(photo, height, width))


@functools.lru_cache(maxsize=16)
def _background(photo: str, height: int, width: int) -> np.ndarray:
    """Shrunk as lerobot shrinks a camera's frames, without smoothing."""
    return np.asarray(ImageOps.fit(read_photo(photo), (width, height), Image.Resampling.NEAREST))


def _resolve(task: Task | str) -> Task:
    if not isinstance(task, str):
        return task
    return FileTask(task) if is_task_file(task) else pkgutil.resolve_name(task)()
