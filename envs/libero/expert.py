"""A scripted demonstrator for tasks that put one upright object into a container, as all of libero_object do.

It has no memory: each action follows from the present state, as a policy's has to.
"""

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from flowrl.base.errors import require
from flowrl.envs.libero.scene import Scene

_GAIN = 14  # action per metre
_TOP_SPEED = 0.7
_TURN_GAIN = 0.6  # action per radian
_WIDEST = 0.068  # metres that the jaws take with room to spare
_GRASP_DEPTH = 0.03  # under the object's top
_LOWEST_GRASP = 0.008  # above its underside
_CLEARANCE = 0.2  # of a carried object's underside, over the floor
_OVER = 0.015  # how near the hand has to be, seen from above, before it goes down
_OVER_THE_PLACE = 0.025
_DOWN = Rotation.from_euler("xz", [180, 90], degrees=True)


def carry(scene: Scene, is_closing: bool) -> np.ndarray:
    (relation, name, *place), *others = scene.goals
    require(
        relation == "in" and not others,
        "flowrl's script for LIBERO only puts one object into a container, as in libero_object. Name a function as "
        "expert=module:name, or a checkpoint as policy.path.",
    )
    low, high = _bounds(scene, name)
    middle = (low + high) / 2
    hand = scene.controller.position
    grasp = np.append(middle[:2], max(high[2] - _GRASP_DEPTH, low[2] + _LOWEST_GRASP))
    aside = np.linalg.norm((grasp - hand)[:2])
    way = scene.position_of(*place)[:2] - middle[:2]
    if np.linalg.norm(way) < _OVER_THE_PLACE:
        move = np.append(way, 0)
        closes = False
    elif is_closing and scene.task._check_grasp(scene.task.robots[0].gripper, scene.task.objects_dict[name]):
        lift = _CLEARANCE - low[2]
        move = np.append(way * np.clip(1.5 - 2 * lift / _CLEARANCE, 0, 1), lift)
        closes = True
    else:
        hover = np.clip(3 * (aside - _OVER), 0, high[2] - grasp[2] + 0.08)
        move = grasp + np.array([0, 0, hover]) - hand
        closes = np.linalg.norm(grasp - hand) < _OVER
    width_x, width_y, _ = high - low
    goal = Rotation.from_euler("z", 90 * (width_y > _WIDEST and width_x < width_y), degrees=True) * _DOWN
    turn = (goal * Rotation.from_matrix(scene.controller.orientation).inv()).as_rotvec()
    velocity = _GAIN * move
    velocity *= min(1, _TOP_SPEED / max(np.linalg.norm(velocity), 1e-9))
    return np.concatenate([velocity, (_TURN_GAIN * turn).clip(-0.3, 0.3), [1 if closes else -1]])


def _bounds(scene: Scene, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and highest corner of the boxes as which an object collides."""
    model = scene.model
    geoms = (model.geom_bodyid == scene.task.obj_body_id[name]) & (model.geom_type == mujoco.mjtGeom.mjGEOM_BOX)
    halves = np.einsum("gij,gj->gi", np.abs(scene.data.geom_xmat[geoms]).reshape(-1, 3, 3), model.geom_size[geoms])
    return (scene.data.geom_xpos[geoms] - halves).min(0), (scene.data.geom_xpos[geoms] + halves).max(0)
