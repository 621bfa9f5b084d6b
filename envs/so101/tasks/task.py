"""A task from a file: its initial states, around its `Goal`."""

import itertools
import math
import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING

import mujoco
import numpy as np

from flowrl.base.errors import require
from flowrl.envs.so101 import expert
from flowrl.envs.so101.layout import Layout, add_joint_sensors
from flowrl.envs.so101.tasks.goals import Goal, privileged_state
from flowrl.envs.so101.tasks.mechanisms import JOINT, part
from flowrl.envs.so101.tasks.plans import plan_task
from flowrl.envs.so101.tasks.supports import rest_on_its_support
from flowrl.envs.so101.tasks.task_file import Condition, TaskFile, read_task
from flowrl.envs.so101.tasks.things import add_thing

if TYPE_CHECKING:
    from flowrl.envs.so101.env import SO101Env

_TRIES = 1000
SAMPLES = 20_000  # of all objects together, after which a reset gives up


class Task:
    """The file's `python` functions take the place of the methods of their names, and get the same arguments."""

    def __init__(self, file: str | Path | TaskFile) -> None:
        self.file = file if isinstance(file, TaskFile) else read_task(file)
        self._things = self.file.objects
        self._goal = self.file.goal
        self.steps = self.file.steps
        self.samples_taken = 0  # in the last reset
        self._loose = [name for name, thing in self._things.items() if not thing.fixed]
        self._starts = {name: thing.start for name, thing in self._things.items() if thing.start}
        self._stages = [Goal(self.file, stage) for stage in range(len(self.file.stages))]
        self.first_goal = self._stages[0]
        for method in ("place_objects", "goal_met", "waypoints"):
            if name := getattr(self.file.python, method):
                setattr(self, method, pkgutil.resolve_name(name))

    def add_objects(self, spec: mujoco.MjSpec) -> None:
        """Each is a named child of the world: loose, with a free joint of its name, or a mocap body."""
        for name, thing in self._things.items():
            add_thing(spec, name, thing)
        add_joint_sensors(spec, [part(name, JOINT) for name in self.file.jointed])
        if self.file.python.add_objects:
            pkgutil.resolve_name(self.file.python.add_objects)(spec)

    def place_objects(self, env: "SO101Env") -> None:
        """Sample an initial state from ``env.np_random``, and ``env.put`` each object there.

        The loose objects go first, and then the fixed ones. If that leaves no room, all are sampled together.
        """
        standing = [name for name, start in self._starts.items() if not start.support]
        loose = [name for name in standing if name in self._loose]
        fixed = [name for name in standing if name not in loose]
        self.samples_taken = 0
        if not self._place_in_turn(env, [loose, fixed], _TRIES):
            require(
                self._place_in_turn(env, [standing], SAMPLES),
                "The task's objects always overlap. Widen their `start` ranges, or lower `apart`.",
            )
        for name, start in self._starts.items():
            if start.joint:
                env.data.joint(part(name, JOINT)).qpos = env.np_random.uniform(*start.joint)
            if start.support:
                rest_on_its_support(env, name, start)

    def _place_in_turn(self, env: "SO101Env", groups: list[list[str]], tries: int) -> bool:
        rng = env.np_random
        placed = dict[str, np.ndarray]()
        for names in groups:
            areas = np.array([(self._starts[name].x, self._starts[name].y) for name in names]).reshape(-1, 2, 2)
            for _ in range(tries):
                self.samples_taken += 1
                places = placed | dict(zip(names, rng.uniform(areas[..., 0], areas[..., 1]), strict=True))
                if all(self._clear(env, places, *pair) for pair in itertools.combinations(places, 2)):
                    break
            else:
                return False
            placed = places
            for name in names:
                low, high = self._starts[name].yaw
                env.put(name, places[name], rng.uniform(low, high) if low < high else low)
        return True

    def _clear(self, env: "SO101Env", places: dict[str, np.ndarray], one: str, other: str) -> bool:
        gap = np.abs(places[one] - places[other])
        apart = self.file.apart
        reach = sum(env.extents[name].half[:2].max() for name in (one, other))
        if one in self._loose and other in self._loose:
            return bool(
                np.hypot(*gap) >= max(math.sqrt(2) * reach, apart.distance) and (gap >= (apart.x, apart.y)).all()
            )
        return bool(np.hypot(*gap) >= reach)

    def choose(self, env: "SO101Env") -> tuple[str, str]:
        def one_of(options: list[str]) -> str:
            return str(env.np_random.choice(options)) if len(options) > 1 else options[0]

        return one_of(self._goal[0].object), one_of(self.file.instruction)

    def conditions(self, env: "SO101Env") -> list[tuple[str, Condition]]:
        """Of all stages, in order, each with the name of the object that it is about."""
        stages = enumerate(self._stages)
        return [each for stage, goal in stages for each in goal.conditions(self._target(env, stage))]

    def _target(self, env: "SO101Env", stage: int) -> str:
        return self.file.stages[stage][0].object[0] if stage else env.target

    def _layout(self, env: "SO101Env", stage: int) -> Layout:
        layout = env.layout()
        layout.target = self._target(env, stage)
        return layout

    def goal_met(self, env: "SO101Env") -> bool:
        """Whether the goal holds now. `HOLD_STEPS` such steps in a row are a success."""
        return bool(self._stages[env.stage].is_met(self._layout(env, env.stage)))

    def goal(self, env: "SO101Env") -> np.ndarray:
        return self.first_goal.place(env.layout())

    def other_state(self, env: "SO101Env") -> list[np.ndarray]:
        """With goals in order, also the state of each later one, and which of them have been reached."""
        state = self.first_goal.other_state(env.layout())
        for stage, goal in enumerate(self._stages[1:], 1):
            layout = self._layout(env, stage)
            state.append(privileged_state(layout, goal.place(layout), 0, goal.other_state(layout)))
            state.append(np.array([env.stage >= stage], float))
        return state

    def waypoints(self, env: "SO101Env", rng: np.random.Generator, aim_error: float) -> list[expert.Waypoint]:
        """The scripted expert's plan, from an initial state."""
        return plan_task(env, self.file, self.conditions(env), rng, aim_error)
