"""A task from a file: its initial states and its expert's plan, around its `Goal`."""

import itertools
import math
import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING

import mujoco
import numpy as np

from flowrl.base.errors import require
from flowrl.envs.so101 import expert
from flowrl.envs.so101.goals import Goal, place_for
from flowrl.envs.so101.task_file import Condition, TaskFile, read_task
from flowrl.envs.so101.things import add_thing

if TYPE_CHECKING:
    from flowrl.envs.so101.env import SO101Env

_TRIES = 1000
SAMPLES = 20_000  # of all objects together, after which a reset gives up
_CLEARANCE = 0.035  # of a carried object


class FileTask:
    def __init__(self, file: str | Path | TaskFile) -> None:
        self.file = file if isinstance(file, TaskFile) else read_task(file)
        self._things = self.file.objects
        self._goal = self.file.goal
        self.instruction = self.file.instruction[0]
        self.steps = self.file.steps
        self.samples_taken = 0  # in the last reset
        self._loose = [name for name, thing in self._things.items() if not thing.fixed]
        self._starts = {name: thing.start for name, thing in self._things.items() if thing.start}
        self.file_goal = Goal(self.file)
        for method in ("place_objects", "goal_met", "waypoints"):
            if name := getattr(self.file.python, method):
                setattr(self, method, pkgutil.resolve_name(name))

    def add_objects(self, spec: mujoco.MjSpec) -> None:
        for name, thing in self._things.items():
            add_thing(spec, name, thing)
        if self.file.python.add_objects:
            pkgutil.resolve_name(self.file.python.add_objects)(spec)

    def place_objects(self, env: "SO101Env") -> None:
        """The loose objects first, and then the fixed ones. If that leaves no room, all are sampled together."""
        fixed = [name for name in self._things if name not in self._loose]
        self.samples_taken = 0
        if not self._place_in_turn(env, [self._loose, fixed], _TRIES):
            require(
                self._place_in_turn(env, [list(self._things)], SAMPLES),
                "The task's objects always overlap. Widen their `start` ranges, or lower `apart`.",
            )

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

    def color_of(self, name: str) -> str:
        return str(self._things[name].color)

    def conditions(self, env: "SO101Env") -> list[tuple[str, Condition]]:
        return self.file_goal.conditions(env.target)

    def goal_met(self, env: "SO101Env") -> bool:
        return bool(self.file_goal.is_met(env.layout()))

    def goal(self, env: "SO101Env") -> np.ndarray:
        return self.file_goal.place(env.layout())

    def other_state(self, env: "SO101Env") -> list[np.ndarray]:
        return self.file_goal.other_state(env.layout())

    def waypoints(self, env: "SO101Env", rng: np.random.Generator, aim_error: float) -> list[expert.Waypoint]:
        plan: list[expert.Waypoint] = []
        layout = env.layout()
        for name, condition in self.conditions(env):
            goal = place_for(layout, name, condition)
            sharing = [other for other in self._goal if condition.inside and other.inside == condition.inside]
            if len(sharing) > 1:  # side by side, not on a heap
                angle = 2 * np.pi * sharing.index(condition) / len(sharing)
                goal[:2] += 0.35 * env.extents[str(condition.inside)].half[:2] * (np.sin(angle), np.cos(angle))
            if self.file.expert == "push":
                plan += expert.push(env, name, goal, rng, aim_error)
                plan += [expert.retreat(plan[-1])] * (len(self._goal) > 1 or condition.released)
                continue
            obstacle = float(layout[condition.place].top) if condition.place else 0
            carry = max(expert.CARRY_HEIGHT, goal[2] + 0.015, obstacle + env.extents[name].half[2] + _CLEARANCE)
            plan += expert.pick(env, name, carry, rng, aim_error)
            if condition.place:
                rim = obstacle + 0.02 if condition.inside else 0
                drop = max(rim, goal[2] + 0.006)
                plan += expert.place(goal, carry, drop, not condition.held, rng, aim_error, closed=plan[-1].jaw)
                if not condition.held and (len(self._goal) > 1 or not condition.inside):
                    plan.append(expert.retreat(plan[-1]))
        return plan
