"""Many SO-101 episodes without rendering, stepped together by `mujoco.rollout`.

One `SO101Env` sets each episode up. From there on it is a row of an array, and Python runs once for all
rows. `mujoco.rollout` does not return the solver's last answer, from which the env begins its next step. So the two
agree to the solver's tolerance, and not to the last bit. In return a row is its episode's whole state.
"""

import copy
import functools
import time
from collections import defaultdict, deque
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace

import gymnasium
import mujoco
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit
from mujoco.rollout import Rollout

from flowrl.envs import ShowInstruction
from flowrl.envs.so101.env import SO101Env
from flowrl.envs.so101.layout import Layout, sizes_of, table_force
from flowrl.envs.so101.limits import STEPS_IN_A_ROW, is_over, joint_speed
from flowrl.envs.so101.servos import capped, follow
from flowrl.envs.so101.suite import SO101Suite
from flowrl.envs.so101.tasks.goals import HOLD_STEPS, privileged_state
from flowrl.envs.so101.units import JOINTS
from flowrl.simulation.contract import Command, EnvSpec, Report, Reset, Snapshot
from flowrl.simulation.wrappers import layers

_PARTS = mujoco.mjtState
_PHYSICS = _PARTS.mjSTATE_FULLPHYSICS  # the time, then qpos, then qvel
_FIXTURES = _PARTS.mjSTATE_MOCAP_POS | _PARTS.mjSTATE_MOCAP_QUAT
_USUAL_WRAPPERS = (TimeLimit, OrderEnforcing, PassiveEnvChecker, ShowInstruction)  # of `gymnasium.make`
_STEPS_AT_ONCE = 8  # more would be wasted on episodes that end among them
_MOST_SLOTS = 256
_BYTES_FOR_MODELS = 256 << 20  # a randomised episode has a model of its own


@dataclass(frozen=True)
class _Scene:
    """What follows from an episode's seed."""

    model: mujoco.MjModel
    first_row: np.ndarray
    errors: np.ndarray  # (steps + 1, 6), of the joints' readings
    target: str
    instruction: str


def batch_for(env: gymnasium.Env, spec: EnvSpec, task: int | None, threads: int) -> "ArmBatch | None":
    """None if the env is wrapped or subclassed, or if Python code or several goals in order decide its success."""
    arm = env.unwrapped
    name = ""
    if type(arm) is SO101Suite and task is not None:
        name = arm.task_names[task]
        arm = arm.member(task)
        spec = replace(spec, max_steps=arm.definition.steps)
    if type(arm) is not SO101Env or any(type(layer) not in _USUAL_WRAPPERS for layer in layers(env)):
        return None
    file = arm.definition.file
    return None if file.python.goal_met or file.then else ArmBatch(arm, spec, threads, name)


class ArmBatch:
    """A `Simulation` for the blind episodes of one task, which in a suite has the name `task`.

    Physics runs on `threads` threads or, with none, in the caller's.
    """

    restarts = 0

    def __init__(self, env: SO101Env, spec: EnvSpec, threads: int, task: str = "") -> None:
        self.spec = spec
        self._task = task
        self.images: dict[str, np.ndarray] = {}
        self.slots = int(np.clip(_BYTES_FOR_MODELS // env.model.nbuffer, 2 * max(1, threads), _MOST_SLOTS))
        self._env = env
        self._goal = env.definition.first_goal
        self._names = list(env.extents)
        self._rows = np.zeros(self.slots, _row_type(env))
        self._episodes: dict[int, tuple[Reset, _Scene]] = {}
        self._scene = functools.lru_cache(self.slots)(self._set_up)
        self._rollout = Rollout(nthread=threads if threads > 1 else 0)
        self._datas = [mujoco.MjData(env.model) for _ in range(max(1, threads))]
        self._background = ThreadPoolExecutor(1) if threads else None
        self._unanswered: deque[Future[dict[int, Report]] | Mapping[int, Command]] = deque()

    def send(self, commands: Mapping[int, Command]) -> None:
        for slot, command in commands.items():
            if isinstance(command, Reset):
                self._begin(slot, command)
        self._unanswered.append(self._background.submit(self._execute, commands) if self._background else commands)

    def receive(self) -> dict[int, Report]:
        oldest = self._unanswered.popleft()
        return oldest.result() if isinstance(oldest, Future) else self._execute(oldest)

    def workers_ram_gb(self) -> float:
        return 0.0

    def _begin(self, slot: int, command: Reset) -> None:
        scene = self._scene(command.seed)
        self._episodes[slot] = command, scene
        self._rows[slot] = command.snapshot.state if command.snapshot else scene.first_row
        wanted = command.task_steps.get(self._task, command.steps)
        self._rows["limit"][slot] = min(self.spec.max_steps, wanted or self.spec.max_steps)

    def _set_up(self, seed: int) -> _Scene:
        env = self._env
        env.begin(seed)
        servos = env.servos
        row: np.ndarray = np.zeros((), self._rows.dtype)
        mujoco.mj_getState(env.model, env.data, row["physics"], _PHYSICS)
        mujoco.mj_getState(env.model, env.data, row["fixtures"], _FIXTURES)
        row["readings"] = env.data.sensordata
        row["sizes"] = sizes_of(env.extents)
        row["offsets"] = servos.offsets
        row["delay"] = servos.delay
        row["commands"] = row["targets"] = env.data.ctrl
        model = copy.copy(env.model) if env.is_randomised else env.model
        return _Scene(model, row, servos.errors(self.spec.max_steps), env.target, env.task_description)

    def _execute(self, commands: Mapping[int, Command]) -> dict[int, Report]:
        by_target = defaultdict(list)
        for slot in commands:
            by_target[self._episodes[slot][1].target].append(slot)
        reports: dict[int, Report] = {}
        for target, slots in by_target.items():
            began = time.perf_counter()
            steps_before = self._rows["step"][slots]
            if moving := [slot for slot in slots if not isinstance(commands[slot], Reset)]:
                self._play(np.array(moving), np.array([commands[slot] for slot in moving]), target)
            reports |= self._reports(slots, steps_before, target)
            reports[slots[0]].physics_seconds = time.perf_counter() - began
        return reports

    def _play(self, slots: np.ndarray, chunks: np.ndarray, target: str) -> None:
        rows = self._rows
        rows["faulty"][slots] = rows["done"][slots] = ~np.isfinite(chunks).all((1, 2))
        angles = self._env.units.to_radians(chunks)
        for first in range(0, chunks.shape[1], _STEPS_AT_ONCE):
            running = ~rows["done"][slots]
            if running.any():
                self._advance(slots[running], angles[running, first : first + _STEPS_AT_ONCE], target)

    def _advance(self, slots: np.ndarray, angles: np.ndarray, target: str) -> None:
        """Arrays are (episodes, steps, ...)."""
        rows = self._rows[slots]
        count = angles.shape[1]
        physics, readings, diverged = self._simulate(slots, rows, angles)
        layout = Layout(self._names, readings, rows["sizes"][:, None], target)
        held_for = _in_a_row(self._goal.is_met(layout), rows["held_for"])
        velocities = physics[..., 1 + self._env.model.nq :]
        over = is_over(self._env.limits, joint_speed(velocities), table_force(readings))
        over_for = _in_a_row(over, rows["over_for"])
        steps = rows["step"][:, None] + np.arange(1, count + 1)
        ends = diverged | (held_for >= HOLD_STEPS) | (over_for >= STEPS_IN_A_ROW) | (steps >= rows["limit"][:, None])
        last = np.arange(len(slots)), np.where(ends.any(1), ends.argmax(1), count - 1)
        outcome = {"physics": physics, "readings": readings, "held_for": held_for, "over_for": over_for, "step": steps}
        for name, values in (outcome | {"done": ends, "faulty": diverged}).items():
            rows[name] = values[last]
        self._rows[slots] = rows

    def _simulate(self, slots: np.ndarray, rows: np.ndarray, angles: np.ndarray) -> tuple[np.ndarray, ...]:
        """After each step: the physics, the readings, and whether it has diverged. The cap needs each step's joints."""
        models = [self._episodes[slot][1].model for slot in slots.tolist()]
        substeps = self._env.substeps
        physics = np.empty((angles.shape[1], len(rows), substeps, rows["physics"].shape[1]))
        readings = np.empty((*physics.shape[:3], rows["readings"].shape[1]))
        state = np.ascontiguousarray(rows["physics"])
        for step, commands in enumerate(angles.swapaxes(0, 1)):
            targets = self._pass_on(rows, commands, state[:, 1 : 1 + len(JOINTS)])
            self._rollout.rollout(
                models,
                self._datas,
                state,
                np.hstack([targets, rows["fixtures"]])[:, None].repeat(substeps, axis=1),
                control_spec=_PARTS.mjSTATE_CTRL | _FIXTURES,
                nstep=substeps,
                state=physics[step],
                sensordata=readings[step],
                chunk_size=1,
                skip_checks=True,
            )
            state = physics[step, :, -1].copy()
        # After a warning, as when it diverges, MuJoCo repeats the state, so the time stands still.
        diverged = physics[:, :, -1, 0] <= physics[:, :, -2, 0]
        return physics[:, :, -1].swapaxes(0, 1), readings[:, :, -1].swapaxes(0, 1), diverged.T

    def _pass_on(self, rows: np.ndarray, commands: np.ndarray, angles: np.ndarray) -> np.ndarray:
        """`Servos.pass_on`, for many episodes."""
        sent = capped(commands + rows["offsets"], angles, self._env.cap)
        on_the_way = np.concatenate([rows["commands"], sent[:, None]], axis=1)
        rows["commands"] = on_the_way[:, 1:]
        arrived = on_the_way[np.arange(len(rows)), -1 - rows["delay"]]
        rows["targets"] = follow(rows["targets"], arrived, self._env.servos.backlash)
        return rows["targets"]

    def _reports(self, slots: list[int], steps_before: np.ndarray, target: str) -> dict[int, Report]:
        rows = self._rows[slots]
        episodes = [self._episodes[slot] for slot in slots]
        layout = Layout(self._names, rows["readings"], rows["sizes"], target)
        privileged = privileged_state(
            layout, self._goal.place(layout), rows["held_for"], self._goal.other_state(layout)
        )
        outcomes = rows[["step", "limit", "held_for", "over_for", "done", "faulty"]].tolist()
        errors = np.array(
            [scene.errors[step] for (_, scene), step in zip(episodes, rows["step"].tolist(), strict=True)]
        )
        states = self._env.units.from_radians(rows["physics"][:, 1 : 1 + len(JOINTS)] - errors)
        reports = {}
        for number, (step, limit, held_for, over_for, done, faulty) in enumerate(outcomes):
            command, scene = episodes[number]
            success = held_for >= HOLD_STEPS and over_for < STEPS_IN_A_ROW
            reports[slots[number]] = Report(
                steps=step - int(steps_before[number]),
                reward=float(success),
                done=done,
                success=success,
                goal_met=success,
                fault="The simulation diverged, or an action was NaN or infinite." if faulty else None,
                state=states[number],
                privileged=privileged[number],
                instruction=scene.instruction,
                task=self._task,
                time_limit=limit,
                snapshot=Snapshot(step, rows[number]) if command.saves else None,
            )
        return reports


def _row_type(env: SO101Env) -> np.dtype:
    model = env.model
    joints = len(JOINTS)
    return np.dtype(
        [
            ("physics", float, (mujoco.mj_stateSize(model, _PHYSICS),)),
            ("fixtures", float, (mujoco.mj_stateSize(model, _FIXTURES),)),
            ("readings", float, (model.nsensordata,)),
            ("sizes", float, sizes_of(env.extents).shape),
            ("offsets", float, (joints,)),
            ("commands", float, (env.longest_delay, joints)),  # the last few, oldest first
            ("targets", float, (joints,)),
            ("delay", int),
            ("step", int),
            ("limit", int),
            ("held_for", int),  # steps in a row in which the goal has held
            ("over_for", int),  # and in which the arm was over its limits
            ("done", bool),
            ("faulty", bool),
        ],
        align=True,
    )


def _in_a_row(flags: np.ndarray, before: np.ndarray) -> np.ndarray:
    """For how many steps each flag has been set, in rows of steps that go on from a count of `before`."""
    steps = np.arange(1, flags.shape[1] + 1)
    last_unset = np.maximum.accumulate(np.where(flags, -before[:, None], steps), axis=1)
    return steps - last_unset
