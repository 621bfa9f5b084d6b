"""A task file's goal, and the simulator state that tells how near it is, as functions of a `Layout`."""

from collections.abc import Sequence

import numpy as np

from flowrl.envs.so101 import scene
from flowrl.envs.so101.layout import Box, Layout
from flowrl.envs.so101.tasks.mechanisms import HANDLE, TRAY, part
from flowrl.envs.so101.tasks.task_file import Condition, TaskFile

HOLD_STEPS = 8
_ABOVE_THE_LIFT = 0.0125  # the goal lies beyond the height that counts
_RESTING = 0.004  # between an object's underside and what it is on


class Goal:
    """The file's `goal` or, in a later `stage`, one of those that follow it."""

    def __init__(self, file: TaskFile, stage: int = 0) -> None:
        self._conditions = file.stages[stage]
        self._jointed = file.jointed
        self._loose = [name for name, thing in file.objects.items() if not thing.fixed]
        self._open_boxes = {name for name, thing in file.objects.items() if thing.is_open_box}

    def conditions(self, target: str) -> list[tuple[str, Condition]]:
        """Each with the name of the object that it is about."""
        first, *others = self._conditions
        return [(target, first), *((condition.object[0], condition) for condition in others)]

    def is_met(self, layout: Layout) -> np.ndarray:
        met = np.array(True)
        for name, condition in self.conditions(layout.target):
            met = met & self._holds(layout, name, condition)
        return met

    def place(self, layout: Layout) -> np.ndarray:
        """Where the object to move should go."""
        return place_for(layout, layout.target, self._conditions[0])

    def other_state(self, layout: Layout) -> list[np.ndarray]:
        """What the teacher has to know besides that object and its place."""
        first = self._conditions[0]
        conditions = self.conditions(layout.target)
        named = {name for moved, condition in conditions for name in (moved, condition.place)} - set(first.object)
        offsets = [layout[name].middle - layout.gripper.middle for name in self._loose if name in named]
        offsets += [place_for(layout, name, condition) - layout[name].middle for name, condition in conditions[1:]]
        for name, condition in conditions:
            if condition.is_on_a_joint:
                offsets += self._joint_state(layout, name)
        if not first.lifted and not first.inside and not first.is_on_a_joint:  # these goals ask for millimetres
            offsets.append(np.tanh((self.place(layout) - layout[layout.target].middle) * 60) / 10)
        return [offset * 10 for offset in offsets]

    def _joint_state(self, layout: Layout, name: str) -> list[np.ndarray]:
        handle = layout[part(name, HANDLE)]
        offset = layout.gripper.in_its_frame(handle.middle - layout.gripper.middle)
        position = layout.joint(self._jointed.index(name))
        return [offset, np.tanh(offset * 60) / 10, np.stack([position, handle.pads / 20], axis=-1)]

    def _holds(self, layout: Layout, name: str, condition: Condition) -> np.ndarray:
        thing = layout[part(name, HANDLE) if condition.is_on_a_joint else name]
        holds = np.array(True)
        if condition.joint_above is not None:
            holds = holds & (layout.joint(self._jointed.index(name)) >= condition.joint_above)
        if condition.joint_below is not None:
            holds = holds & (layout.joint(self._jointed.index(name)) <= condition.joint_below)
        if condition.lifted:
            holds = holds & (thing.underside >= condition.lifted)
        if condition.held:
            holds = holds & (thing.pads == 2)
        if condition.released:
            holds = holds & (thing.pads == 0)
        if condition.place:
            holds = holds & self._is_in_place(thing, _place_in(layout, name, condition), condition)
        return holds

    def _is_in_place(self, thing: Box, place: Box, condition: Condition) -> np.ndarray:
        offset = thing.middle - place.middle
        distance = np.hypot(offset[..., 0], offset[..., 1])
        if condition.near:
            return distance <= condition.within
        half = place.half[..., :2]
        is_close = distance <= np.hypot(half[..., 0], half[..., 1])
        if not is_close.any():  # as in most steps, which this makes cheaper
            return is_close
        along_its_sides = np.abs(place.in_its_frame(offset))[..., :2]
        if condition.on_top_of:
            return is_close & (along_its_sides <= half).all(-1) & (np.abs(thing.underside - place.top) <= _RESTING)
        # A tall object may stick out.
        is_sunk = np.minimum(thing.middle[..., 2], thing.underside + scene.CUBE_HALF) < place.top
        if condition.inside in self._open_boxes:
            return is_close & is_sunk & (along_its_sides < half - 2 * scene.WALL).all(-1)
        return is_sunk & (distance < half.min(-1) - scene.WALL)


def inside_of(layout: Layout, name: str) -> str:
    """A drawer's inside moves, so it has a box of its own."""
    return part(name, TRAY) if part(name, TRAY) in layout else name


def _place_in(layout: Layout, name: str, condition: Condition) -> Box:
    return layout[inside_of(layout, condition.inside) if condition.inside else condition.place or name]


def place_for(layout: Layout, name: str, condition: Condition) -> np.ndarray:
    """Where the object's middle should go."""
    place = _place_in(layout, name, condition).middle.copy()
    height = layout[name].half[..., 2] + (layout[condition.on_top_of].top if condition.on_top_of else 0)
    place[..., 2] = height + (condition.lifted + _ABOVE_THE_LIFT if condition.lifted else 0)
    return place


def privileged_state(
    layout: Layout, goal: np.ndarray, held_for: np.ndarray | int, other_state: Sequence[np.ndarray]
) -> np.ndarray:
    """The object to move as the gripper sees it, the way to its `goal`, and for how many steps the goal has held."""
    thing = layout[layout.target]
    gripper = layout.gripper
    offset = gripper.in_its_frame(thing.middle - gripper.middle)
    heading = gripper.in_its_frame(thing.axes[..., 0, :])
    flags = np.stack([thing.pads / 2, np.divide(held_for, HOLD_STEPS)], axis=-1)
    parts = [offset * 10, np.tanh(offset * 60), heading, (goal - thing.middle) * 10, thing.middle * 5, flags]
    return np.concatenate([*parts, *other_state], axis=-1, dtype=np.float32)
