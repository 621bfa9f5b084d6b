"""The SO-101 arm at work on any task: its cameras, stepping and the success count."""

import functools
import math
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import mujoco
import numpy as np
from gymnasium import spaces
from PIL import Image, ImageOps

from flowrl.base.settings import checked
from flowrl.envs.rendering import Renderer, shared_renderer
from flowrl.envs.so101 import scene
from flowrl.envs.so101.cameras import CAMERAS, resolve_poses
from flowrl.envs.so101.desk import CLOTH
from flowrl.envs.so101.expert import trajectory
from flowrl.envs.so101.extents import Extent, measure
from flowrl.envs.so101.guard import ArmGuard
from flowrl.envs.so101.keeping import keeping_angles
from flowrl.envs.so101.kinematics import GRASP_POINT
from flowrl.envs.so101.layout import Layout, sizes_of, table_force
from flowrl.envs.so101.lens import through_the_lens
from flowrl.envs.so101.limits import Gauge, cap_for, joint_speed
from flowrl.envs.so101.model import build_scene
from flowrl.envs.so101.photographs import read_photo
from flowrl.envs.so101.randomize import Randomizer
from flowrl.envs.so101.replays import read_replays, retarget
from flowrl.envs.so101.servos import capped
from flowrl.envs.so101.settings import NO_LIMITS, Desk, Limits, Randomization
from flowrl.envs.so101.tasks.goals import HOLD_STEPS, privileged_state
from flowrl.envs.so101.tasks.task import Task
from flowrl.envs.so101.tasks.task_file import TaskFile
from flowrl.envs.so101.tasks.trial import try_task
from flowrl.envs.so101.units import JOINTS, arm_units
from flowrl.simulation.contract import Strain
from flowrl.simulation.settings import height_and_width

HOME = np.array([0.0, -0.55, 0.35, 1.45, 0.0, 0.3])
START_JITTER = 0.08  # rad, on every joint
_WRIST = JOINTS.index("wrist_flex")
_WRIST_STEP = np.radians(1)
_CLEARING_TRIES = 60
_SOLVED_TRIES = 100

Observation = dict[str, Any]


class SO101Env(gymnasium.Env):
    """An SO-101 follower under joint-position control, observed the way lerobot expects.

    `task` is a task file, and `render_size` the height of what `render` returns. `SO101Config` explains the others.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": Desk.fps}  # noqa: RUF012
    joint_names = tuple(f"{joint}.pos" for joint in JOINTS)

    def __init__(
        self,
        task: str | TaskFile,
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
        poses = resolve_poses(camera_poses or {})
        if not cameras or not set(cameras) <= set(poses):
            raise ValueError(f"cameras must be some of {list(poses)}, not {list(cameras)}. camera_poses adds others.")
        self.render_mode = render_mode
        self.definition = Task(task)
        self._is_the_users = not isinstance(task, str) or Path(task).parent != Path(__file__).with_name("task_files")
        self._instruction = instruction
        self._wording = self.definition.file.instruction[0]
        self._max_episode_steps = self.definition.steps
        self.render_on_step = True
        """Clear this to make `step` repeat the last images, and call `observe` when the policy is queried."""
        self.render_on_reset = True
        """The same for `reset`, in episodes whose images are not needed."""
        self._pixels: dict[str, np.ndarray] = {}
        self._image_sizes = {name: poses[name].size(height_and_width(image_size)) for name in cameras}
        self._render_size = render_size
        self._renderer: Renderer | None = None

        self._desk = checked(Desk, desk or {}, "env.desk.")
        self.metadata = self.metadata | {"render_fps": self._desk.fps}
        self.substeps = self._desk.substeps
        spread = checked(Randomization, randomize or {}, "env.randomize.")
        self.is_randomised = spread != Randomization()
        self.longest_delay = self._desk.delay + spread.delay
        self.replays = replays
        self._lenses = {name: pose.lens for name, pose in poses.items()}
        largest = np.max([*self._image_sizes.values(), (render_size, render_size)], axis=0).tolist()
        canvas = max(lens.pinhole_size(largest) for lens in self._lenses.values())
        self.model, names = build_scene(self.definition, self._desk, spread, poses, cameras, meshes, canvas)
        self.data = mujoco.MjData(self.model)
        self._randomizer = Randomizer(self.model, spread, self._desk, list(poses))
        self.limits = checked(Limits, NO_LIMITS | dict(limits or {}), "env.limits.")
        self.extents = self._nominal_extents = {name: measure(self.model, name) for name in names}
        self._sizes = sizes_of(self.extents)
        self.target = names[0]
        """The name of the object to move."""
        self.solved_starts = 0
        """How many initial states the last reset passed over, because they met the goal."""
        self.stage = 0
        """How many of the task's goals have been reached, where it has several in order."""
        self._held_for = 0  # steps in a row in which the goal has held
        self._gauge = Gauge(self.limits)
        self._past: deque[np.ndarray] = deque(maxlen=self._desk.camera_lag)  # of qpos, the oldest first
        self._shown = mujoco.MjData(self.model) if self._desk.camera_lag else self.data
        # Looking a part up costs as much as a physics step, so these views are made once.
        self._gripper = self.data.body("gripper")
        self._controls = self.data.ctrl
        self._angles = self.data.qpos[: len(JOINTS)]
        first, last = int(mujoco.mjtWarning.mjWARN_BADQPOS), int(mujoco.mjtWarning.mjWARN_BADQACC)
        self._instabilities = self.data.warning.number[first : last + 1]
        self._bodies = {name: self.data.body(name) for name in names}

        self.units = arm_units(units)
        self.cap = cap_for(self.model, self._desk, self.limits)
        """How far each command may be from its joint, in radians."""
        self.guard = None
        if self.limits != Limits(None, None):
            moved = {name for stage in self.definition.file.stages for each in stage for name in each.object}
            lowest = min(2 * self.extents[name].half[2] for name in moved)
            self.guard = ArmGuard(self.model, self._desk, self.limits, self.units, lowest)
        low, high = self.units.from_radians(self.model.jnt_range[: len(JOINTS)].T)
        self.action_space = spaces.Box(low, high)
        slack = (high - low) / 4  # joint limits are soft
        images: dict[str, Any] = {
            name: spaces.Box(0, 255, (*size, 3), np.uint8) for name, size in self._image_sizes.items()
        }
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
        self._angles[:] = self._sample_first_pose()
        self.extents = self._nominal_extents | {
            name: Extent(self._nominal_extents[name].low * scale, self._nominal_extents[name].high * scale)
            for name, scale in scales.items()
        }
        self._sizes = sizes_of(self.extents)
        self.solved_starts = self.stage = 0
        while self.solved_starts < _SOLVED_TRIES:
            self.definition.place_objects(self)
            if self._desk.first_pose:
                self._clear_the_arm()
            self.target, self._wording = self.definition.choose(self)
            self._controls[:] = self._angles
            mujoco.mj_forward(self.model, self.data)
            if not self.definition.goal_met(self):
                break
            self.solved_starts += 1
        self.servos.hold(self._angles)
        self._held_for = 0
        self._gauge = Gauge(self.limits)
        self._past.clear()

    def try_task(self) -> list[str]:
        """Refuses a user's task that cannot be done, and returns any warnings about it. Reset afterwards."""
        if not self._is_the_users:
            return []
        switches = self.render_on_step, self.render_on_reset
        self.render_on_step = self.render_on_reset = False
        warnings = try_task(self, self.definition)
        self.render_on_step, self.render_on_reset = switches
        return warnings

    def _sample_first_pose(self) -> np.ndarray:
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
            touched = self.arm_touches()
            if not touched:
                return
            if table in touched:
                self._angles[_WRIST] -= _WRIST_STEP
            else:
                self.definition.place_objects(self)

    def step(self, action: np.ndarray) -> tuple[Observation, float, bool, bool, dict]:
        action = np.asarray(action)
        if action.shape != (len(JOINTS),) or not math.isfinite(sum(action.tolist())):
            raise ValueError(f"An action is {len(JOINTS)} finite joint positions, not {action!r}.")
        command = capped(self.units.to_radians(action), self._angles - self.servos.offsets, self.cap)
        self._controls[:] = self.servos.pass_on(command)  # MuJoCo clamps it to the joint ranges
        self._past.append(self.data.qpos.copy())
        mujoco.mj_step(self.model, self.data, self.substeps)
        if any(self._instabilities.tolist()):  # MuJoCo resets such a state, and carries on
            raise FloatingPointError("The simulation diverged.")
        self._held_for = self._held_for + 1 if self.definition.goal_met(self) else 0
        if self._held_for >= HOLD_STEPS and self.stage < len(self.definition.file.then):
            self.stage += 1
            self._held_for = 0
        self._gauge.note(float(joint_speed(self.data.qvel)), float(self.table_force()))
        success = self._held_for >= HOLD_STEPS and not self.strain.broke_a_limit
        terminated = success or self.strain.broke_a_limit
        return self._observation(self.render_on_step), float(success), terminated, False, {"is_success": success}

    @property
    def strain(self) -> Strain:
        """Of this episode, which may go on after its end, as on a real arm."""
        return self._gauge.strain

    @property
    def max_relative_target(self) -> list[float] | None:
        """The cap, as lerobot takes it."""
        return None if self.cap is None else self.units.spans(self.cap).tolist()

    def play(self, actions: Iterable[np.ndarray]) -> Iterator[tuple[np.ndarray, bool, bool]]:
        """Without rendering. After each action: the joints, whether the episode has succeeded, and whether it ends."""
        self.render_on_step = False
        for action in actions:
            observation, _, ended, _, info = self.step(action)
            yield observation["agent_pos"], info["is_success"], ended

    def observe(self) -> Observation:
        return self._observation(render=True)

    def _observation(self, render: bool) -> Observation:
        if render or not self._pixels:
            self._pixels = self._render(self._image_sizes)
        return {"pixels": self._pixels, "agent_pos": self._joints()}

    def render(self) -> Any:
        """The cameras' views side by side, for people to watch."""
        shown = CAMERAS if self._image_sizes.keys() <= CAMERAS.keys() else self._image_sizes
        return np.hstack(list(self._render(dict.fromkeys(shown, (self._render_size,) * 2)).values()))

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
        self._past.clear()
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
        """Every instruction that an episode may have."""
        wordings = [self._instruction] if self._instruction else self.definition.file.instruction
        return [self._filled(wording, name) for wording in wordings for name in self.definition.file.goal[0].object]

    def _filled(self, wording: str, target: str) -> str:
        color = str(self.definition.file.objects[target].color)
        return wording.replace("{object}", target.replace("_", " ")).replace("{color}", color)

    @property
    def renderer(self) -> Renderer:
        if self._renderer is None:
            assets = zlib.crc32(self.model.tex_data), zlib.crc32(self.model.mesh_vert)
            self._renderer = shared_renderer(self.model, assets, effects=bool(self.model.vis.quality.shadowsize))
        return self._renderer

    def goal(self) -> np.ndarray:
        return self.definition.goal(self)

    def expert_actions(self, rng: np.random.Generator, aim_error: float = 0.0) -> np.ndarray:
        """The expert's (steps, 6) actions from a fresh start, aiming with a std of `aim_error` metres."""
        if self.replays:
            angles = retarget(self, read_replays(self.replays), np.radians(self._desk.joint_offsets), rng, aim_error)
        else:
            angles = trajectory(self, self.definition.waypoints(self, rng, aim_error))
        return self.units.from_radians(angles - self.servos.offsets)

    def keeping_action(self, last_action: np.ndarray) -> np.ndarray:
        """The action at which to stay, after a success."""
        offsets = self.servos.offsets
        return self.units.from_radians(keeping_angles(self, self.units.to_radians(last_action) + offsets) - offsets)

    def privileged_state(self) -> np.ndarray:
        """What only the simulator knows, scaled to about 1. Critics and the coach read it; the policy never does."""
        return privileged_state(self.layout(), self.goal(), self._held_for, self.definition.other_state(self))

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

    def arm_touches(self) -> set[int]:
        """The geoms that the arm is in contact with."""
        pairs = self.data.contact.geom
        of_the_arm = self.model.body_rootid[self.model.geom_bodyid[pairs]] == self.model.body("base").id
        return set(pairs[~of_the_arm & of_the_arm[:, ::-1]].tolist())

    def table_force(self) -> np.ndarray:
        return table_force(self.data.sensordata)

    def _joints(self) -> np.ndarray:
        return self.units.from_radians(self.servos.read(self._angles))

    def _render(self, sizes: Mapping[str, Sequence[int]]) -> dict[str, np.ndarray]:
        data = self._as_the_cameras_show_it()
        return {name: self._randomizer.recolor(name, self._view(data, name, *size)) for name, size in sizes.items()}

    def _as_the_cameras_show_it(self) -> mujoco.MjData:
        if not self._past:
            return self.data
        self._shown.qpos[:] = self._past[0]
        self._shown.mocap_pos[:] = self.data.mocap_pos
        self._shown.mocap_quat[:] = self.data.mocap_quat
        mujoco.mj_fwdPosition(self.model, self._shown)
        return self._shown

    def _view(self, data: mujoco.MjData, camera: str, height: int, width: int) -> np.ndarray:
        photo = None if self._randomizer.dressed else self._desk.backgrounds.get(camera)
        shaded = CLOTH if self._desk.table and self.model.light_castshadow.any() else None  # a photograph takes none

        def render(rows: int, columns: int) -> tuple[np.ndarray, ...]:
            if photo is None:
                return (self.renderer.render(self.model, data, camera, rows, columns),)
            return self.renderer.without_planes(self.model, data, camera, rows, columns, but=shaded)

        image, *depth = through_the_lens(render, self.model, camera, (height, width), self._lenses[camera])
        return image if photo is None else np.where(depth[0][..., None] < 1, image, _background(photo, height, width))


@functools.lru_cache(maxsize=16)
def _background(photo: str, height: int, width: int) -> np.ndarray:
    """Shrunk as lerobot shrinks a camera's frames, without smoothing."""
    return np.asarray(ImageOps.fit(read_photo(photo), (width, height), Image.Resampling.NEAREST))
