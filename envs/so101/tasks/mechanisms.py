"""Objects with a joint: drawers, buttons, and MJCF that names one."""

from typing import Any

import mujoco
import numpy as np

from flowrl.base.errors import require
from flowrl.envs.so101.scene import WALL, add_open_box
from flowrl.envs.so101.tasks.task_file import Thing

# These follow the object's name and a slash. No name in a task file can have one, so no other part has these names.
JOINT = "/joint"
HANDLE = "/handle"  # the body by which the arm moves the joint
TRAY = "/tray"  # a drawer's inside

_GAP = 0.001  # around a drawer's tray
_TRAVEL = 0.8  # of a drawer's depth
_KNOB = np.array([0.008, 0.01, 0.012])  # half its sides
_STEM = 0.03  # from the drawer's front to the knob's middle, which leaves room for the gripper
_KNOB_COLOR = (0.95, 0.95, 0.95, 1)
_SLIDE = {"type": mujoco.mjtJoint.mjJNT_SLIDE, "armature": 0.05, "solref_limit": (0.014, 1)}


def part(name: str, which: str) -> str:
    return f"{name}/{which}"


def add_drawer(spec: mujoco.MjSpec, cabinet: Any, thing: Thing) -> None:
    """It opens towards the arm, by as many metres as its joint's position."""
    x, y, z = np.divide(thing.size, 2)
    dark = (*np.multiply(thing.rgba[:3], 0.6), 1)
    cabinet.add_geom(pos=(0, 0, 2 * z - WALL), size=(x, y, WALL), rgba=dark)
    cabinet.add_geom(pos=(x - WALL, 0, z), size=(WALL, y, z), rgba=dark)
    for side in (-1, 1):
        cabinet.add_geom(pos=(0, side * (y - WALL), z), size=(x, WALL, z), rgba=dark)
    tray = cabinet.add_body(name=part(cabinet.name, TRAY), pos=(-WALL - _GAP, 0, _GAP))
    inside = np.subtract(thing.size, [2 * WALL, 4 * WALL + 2 * _GAP, 2 * WALL + 2 * _GAP])
    add_open_box(tray, inside.tolist(), thing.rgba, mass=0.05)
    limits = (0, _TRAVEL * thing.size[0])
    tray.add_joint(name=part(cabinet.name, JOINT), axis=(-1, 0, 0), range=limits, damping=3, frictionloss=0.3, **_SLIDE)
    handle = tray.add_body(name=part(cabinet.name, HANDLE), pos=(-inside[0] / 2 - _STEM, 0, z))
    handle.add_geom(size=_KNOB, rgba=_KNOB_COLOR, mass=0.005)
    stem = {"pos": (_STEM / 2, 0, 0), "size": (_STEM / 2, WALL, WALL), "contype": 0, "conaffinity": 0}
    handle.add_geom(rgba=_KNOB_COLOR, mass=0, **stem)
    spec.add_exclude(bodyname1=cabinet.name, bodyname2=tray.name)


def add_button(spec: mujoco.MjSpec, base: Any, thing: Thing) -> None:
    """It goes down by a third of its height, against a spring."""
    radius, half = np.divide(thing.size, 2)
    cylinder = mujoco.mjtGeom.mjGEOM_CYLINDER
    base.add_geom(type=cylinder, pos=(0, 0, half / 3), size=(radius, half / 3, 0), rgba=(0.2, 0.2, 0.2, 1))
    cap = base.add_body(name=part(base.name, HANDLE), pos=(0, 0, 1.4 * half), gravcomp=1)
    cap.add_geom(type=cylinder, size=(0.8 * radius, 0.6 * half, 0), rgba=thing.rgba, mass=0.01)
    spring = {"stiffness": 100, "damping": 4, "frictionloss": 0}
    cap.add_joint(name=part(base.name, JOINT), axis=(0, 0, -1), range=(0, 2 * half / 3), **spring, **_SLIDE)
    spec.add_exclude(bodyname1=base.name, bodyname2=cap.name)


def name_the_parts(theirs: mujoco.MjSpec, name: str, joint_name: str) -> None:
    """In an object's own MJCF, before it is attached. The joint's body is its handle."""
    inner = [joint for joint in theirs.joints if joint.type in (_SLIDE["type"], mujoco.mjtJoint.mjJNT_HINGE)]
    require(
        joint_name in [joint.name for joint in inner],
        f"objects.{name}.joint is {joint_name!r}, but the hinges and slides below that file's first body are "
        f"{[joint.name for joint in inner]}. Name one of those.",
    )
    joint = theirs.joint(joint_name)
    body = joint.parent
    for exclude in theirs.excludes:
        exclude.bodyname1, exclude.bodyname2 = (
            HANDLE if each == body.name else each for each in (exclude.bodyname1, exclude.bodyname2)
        )
    body.name = HANDLE
    joint.name = JOINT
