"""A task from a file: its starts, its goal and its expert's plan."""

import itertools
import math
import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING

import mujoco
import numpy as np

from flowrl.base.errors import require
from flowrl.envs.so101 import expert, scene
from flowrl.envs.so101.task_file import Condition, TaskFile, read_task
from flowrl.envs.so101.things import add_thing

if TYPE_CHECKING:
    from flowrl.envs.so101.env import SO101Env

_TRIES = 1000
SAMPLES = 20_000  # of all objects together, after which a reset gives up
_CLEARANCE = 0.035  # of a carried object
_ABOVE_THE_LIFT = 0.0125  # the goal lies beyond the height that counts
_RESTING = 0.004  # between an object's underside and what it is on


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
        self._open_boxes = {name for name, thing in self._things.items() if thing.is_open_box}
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
        return [(env.target, self._goal[0]), *((condition.object[0], condition) for condition in self._goal[1:])]

    def goal_met(self, env: "SO101Env") -> bool:
        return all(_holds(env, name, each, each.inside in self._open_boxes) for name, each in self.conditions(env))

    def goal(self, env: "SO101Env") -> np.ndarray:
        return goal_of(env, env.target, self._goal[0])

    def other_state(self, env: "SO101Env") -> list[np.ndarray]:
        conditions = self.conditions(env)
        named = {name for moved, condition in conditions for name in (moved, condition.place)} - set(
            self._goal[0].object
        )
        places = [env.middle(name) for name in self._loose if name in named]
        offsets = [place - env.grasp_point() for place in places]
        offsets += [goal_of(env, name, condition) - env.middle(name) for name, condition in conditions[1:]]
        if not self._goal[0].lifted and not self._goal[0].inside:  # these goals ask for millimetres
            offsets.append(np.tanh((self.goal(env) - env.middle(env.target)) * 60) / 10)
        return [offset * 10 for offset in offsets]

    def waypoints(self, env: "SO101Env", rng: np.random.Generator, aim_error: float) -> list[expert.Waypoint]:
        plan: list[expert.Waypoint] = []
        for name, condition in self.conditions(env):
            goal = goal_of(env, name, condition)
            sharing = [other for other in self._goal if condition.inside and other.inside == condition.inside]
            if len(sharing) > 1:  # side by side, not on a heap
                angle = 2 * np.pi * sharing.index(condition) / len(sharing)
                goal[:2] += 0.35 * env.extents[str(condition.inside)].half[:2] * (np.sin(angle), np.cos(angle))
            if self.file.expert == "push":
                plan += expert.push(env, name, goal, rng, aim_error)
                plan += [expert.retreat(plan[-1])] * (len(self._goal) > 1 or condition.released)
                continue
            obstacle = _top(env, condition.place) if condition.place else 0
            carry = max(expert.CARRY_HEIGHT, goal[2] + 0.015, obstacle + env.extents[name].half[2] + _CLEARANCE)
            plan += expert.pick(env, name, carry, rng, aim_error)
            if condition.place:
                rim = obstacle + 0.02 if condition.inside else 0
                drop = max(rim, goal[2] + 0.006)
                plan += expert.place(goal, carry, drop, not condition.held, rng, aim_error, closed=plan[-1].jaw)
                if not condition.held and (len(self._goal) > 1 or not condition.inside):
                    plan.append(expert.retreat(plan[-1]))
        return plan


def _top(env: "SO101Env", name: str) -> float:
    return float(env.middle(name)[2] + env.extents[name].half[2])


def _holds(env: "SO101Env", name: str, condition: Condition, in_open_box: bool) -> bool:
    middle = env.middle(name)
    underside = middle[2] - env.extents[name].half[2]
    if condition.lifted and underside < condition.lifted:
        return False
    if place := condition.place:
        offset = middle - env.middle(place)
        half = env.extents[place].half
        distance = math.hypot(*offset[:2])
        if not condition.near and distance > math.hypot(*half[:2]):  # as in most steps, which this makes cheaper
            return False
        top = _top(env, place)
        sunk = min(middle[2], underside + scene.CUBE_HALF) < top  # a tall object may stick out
        if in_open_box:
            if not (sunk and (_along_its_sides(env, place, offset) < half[:2] - 2 * scene.WALL).all()):
                return False
        elif condition.inside and not (distance < half[:2].min() - scene.WALL and sunk):
            return False
        if condition.near and distance > condition.within:
            return False
        if condition.on_top_of:
            above = (_along_its_sides(env, place, offset) <= half[:2]).all()
            if not above or abs(underside - top) > _RESTING:
                return False
    pads = env.pads_touching(name) if condition.held or condition.released else None
    return not (condition.held and pads != 2) and not (condition.released and pads)


def _along_its_sides(env: "SO101Env", name: str, offset: np.ndarray) -> np.ndarray:
    return np.abs(offset @ env.data.body(name).xmat.reshape(3, 3))[:2]


def goal_of(env: "SO101Env", name: str, condition: Condition) -> np.ndarray:
    """Where the object's middle should go."""
    height = env.extents[name].half[2] + (_top(env, condition.on_top_of) if condition.on_top_of else 0)
    lift = condition.lifted + _ABOVE_THE_LIFT if condition.lifted else 0
    return np.append(env.middle(condition.place or name)[:2], height + lift)
