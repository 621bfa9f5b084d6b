"""Puts a task's objects into the scene, and measures them."""

import functools
import itertools
from dataclasses import dataclass

import mujoco
import numpy as np

from flowrl.base.errors import FlowRLError, require
from flowrl.envs.so101.scene import add_container, add_open_box
from flowrl.envs.so101.task_file import Thing

_CORNERS = np.array(list(itertools.product((-1, 1), repeat=3)))
_LARGEST = 1.0  # metres
_ON_ITS_SIDE = (1, 1, 0, 0)  # a quarter turn about x
_ROLLING = {"condim": 6, "friction": (1, 0.005, 0.002)}  # without this friction, a round thing would never come to rest


def add_thing(spec: mujoco.MjSpec, name: str, thing: Thing) -> None:
    taken = spec.body(name) or spec.geom(name) or spec.joint(name)
    require(not taken, f"objects.{name}: the scene has a part of that name already. Choose another.")
    # The place is only where the model is compiled; each episode sets its own.
    rest = (0, 0, 0) if thing.fixed else (0.2, 0, thing.size[-1] / 2 if thing.size else 0)
    body = spec.worldbody.add_body(name=name, pos=rest, mocap=thing.fixed)
    if not thing.fixed:
        joint = body.add_freejoint(name=name)
        joint.damping = np.zeros_like(joint.damping)
        joint.frictionloss = 0
        joint.armature = 0
    half = np.divide(thing.size, 2)
    kinds = mujoco.mjtGeom
    turn = _ON_ITS_SIDE if thing.lying else (1, 0, 0, 0)
    common = {"name": name, "rgba": thing.rgba, "mass": thing.mass, "quat": turn}
    if thing.shape == "box":
        body.add_geom(size=np.broadcast_to(half, 3), **common)
    elif thing.shape == "sphere":
        body.add_geom(type=kinds.mjGEOM_SPHERE, size=(*half, 0, 0), **_ROLLING, **common)
    elif thing.shape == "cylinder":
        body.add_geom(type=kinds.mjGEOM_CYLINDER, size=(*half, 0), **(_ROLLING if thing.lying else {}), **common)
    elif thing.shape == "mark":
        body.add_geom(type=kinds.mjGEOM_CYLINDER, size=(*half, 0.0005, 0), contype=0, conaffinity=0, **common)
    elif thing.is_open_box:
        add_open_box(body, thing.size, thing.rgba, None if thing.fixed else thing.mass)
    elif thing.shape == "container":
        add_container(body, half[0], thing.size[1], thing.rgba, None if thing.fixed else thing.mass)
    elif thing.mesh:
        spec.add_mesh(name=name, file=str(thing.mesh), scale=[thing.scale] * 3)
        body.add_geom(type=kinds.mjGEOM_MESH, meshname=name, **common)
    else:
        try:
            theirs = mujoco.MjSpec.from_file(str(thing.mjcf))
            first = theirs.bodies[1]
        except (ValueError, IndexError) as error:
            raise FlowRLError(f"objects.{name}.mjcf: {thing.mjcf} is not MJCF with a body in it. {error}") from error
        for joint in first.joints:  # it gets ours instead
            theirs.delete(joint)
        first.pos = (0, 0, 0)
        body.add_frame(quat=turn).attach_body(first, f"{name}/", "")


@dataclass(frozen=True)
class Extent:
    """An object's bounding box, in its own frame."""

    low: np.ndarray
    high: np.ndarray

    @functools.cached_property
    def half(self) -> np.ndarray:
        return (self.high - self.low) / 2

    @functools.cached_property
    def middle(self) -> np.ndarray:
        return (self.high + self.low) / 2


def measure(model: mujoco.MjModel, name: str) -> Extent:
    """Only what can be touched counts, unless nothing can."""
    data = mujoco.MjData(model)
    body = model.body(name).id
    mujoco.mj_kinematics(model, data)
    own = model.body_rootid[model.geom_bodyid] == body
    solid = own & (model.geom_contype | model.geom_conaffinity).astype(bool)
    geoms = np.flatnonzero(solid if solid.any() else own)
    require(len(geoms), f"objects.{name} has no geom. Give it one.")
    boxes = model.geom_aabb[geoms, None]
    turned = (boxes[..., :3] + _CORNERS * boxes[..., 3:]) @ data.geom_xmat[geoms].reshape(-1, 3, 3).transpose(0, 2, 1)
    corners = (turned + (data.geom_xpos[geoms] - data.xpos[body])[:, None]).reshape(-1, 3)
    if len(geoms) == 1 and model.geom_type[geoms[0]] == mujoco.mjtGeom.mjGEOM_MESH:  # MuJoCo turns its box askew
        mesh = model.mesh(model.geom_dataid[geoms[0]])
        vertices = model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]]
        corners = vertices @ data.geom_xmat[geoms[0]].reshape(3, 3).T + data.geom_xpos[geoms[0]] - data.xpos[body]
    extent = Extent(corners.min(0), corners.max(0))
    across = 2 * extent.half.max()
    require(across <= _LARGEST, f"objects.{name} is {across:.3g} m across. For millimetres, give it scale: 0.001.")
    return extent
