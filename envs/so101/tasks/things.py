"""Puts a task's objects into the scene."""

from typing import Any

import mujoco
import numpy as np

from flowrl.base.errors import FlowRLError, require
from flowrl.envs.so101.extents import require_plausible_size, vertices_of
from flowrl.envs.so101.scene import add_container, add_open_box
from flowrl.envs.so101.tasks.mechanisms import add_button, add_drawer, name_the_parts
from flowrl.envs.so101.tasks.task_file import Thing

_UNSEEN = 3  # a geom group
_ON_ITS_SIDE = (1, 1, 0, 0)  # a quarter turn about x
_ROLLING = {"condim": 6, "friction": (1, 0.005, 0.002)}  # without this friction, a round thing would never come to rest


def add_thing(spec: mujoco.MjSpec, name: str, thing: Thing) -> None:
    taken = spec.body(name) or spec.joint(name)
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
    common = {"name": "" if spec.geom(name) else name, "rgba": thing.rgba, "mass": thing.mass, "quat": turn}
    if thing.shape == "box":
        body.add_geom(size=np.broadcast_to(half, 3), **common)
    elif thing.shape == "sphere":
        body.add_geom(type=kinds.mjGEOM_SPHERE, size=(*half, 0, 0), **_ROLLING, **common)
    elif thing.shape == "cylinder":
        body.add_geom(type=kinds.mjGEOM_CYLINDER, size=(*half, 0), **(_ROLLING if thing.lying else {}), **common)
    elif thing.shape == "mark":
        body.add_geom(type=kinds.mjGEOM_CYLINDER, size=(*half, 0.0005, 0), contype=0, conaffinity=0, **common)
    elif thing.shape == "drawer":
        add_drawer(spec, body, thing)
    elif thing.shape == "button":
        add_button(spec, body, thing)
    elif thing.is_open_box:
        add_open_box(body, thing.size, thing.rgba, None if thing.fixed else thing.mass)
    elif thing.shape == "container":
        add_container(body, half[0], thing.size[1], thing.rgba, None if thing.fixed else thing.mass)
    elif thing.mesh:
        _add_mesh(spec, body, thing, common)
    else:
        theirs = _read_mjcf(name, thing)
        if thing.joint:
            name_the_parts(theirs, name, thing.joint)
        body.add_frame(quat=turn).attach_body(theirs.bodies[1], f"{name}/", "")


def _add_mesh(spec: mujoco.MjSpec, body: Any, thing: Thing, options: dict[str, Any]) -> None:
    from flowrl.envs.so101.tasks.meshes import convex_pieces, read_mesh  # trimesh is slow to import

    assert thing.mesh
    mesh = read_mesh(thing.mesh, thing.scale)
    require_plausible_size(body.name, mesh.extents.max())
    surface = {"uservert": mesh.vertices.ravel(), "userface": mesh.faces.ravel()}
    spec.add_mesh(name=f"{body.name}/shown", inertia=mujoco.mjtMeshInertia.mjMESH_INERTIA_CONVEX, **surface)
    geom = body.add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname=f"{body.name}/shown", **options)
    _collide_as(spec, geom, convex_pieces(mesh), f"{body.name}/piece", quat=options["quat"])


def _read_mjcf(name: str, thing: Thing) -> mujoco.MjSpec:
    """With its first body ready to attach: without what belongs to its own world, and with its hollow meshes hollow."""
    import trimesh

    from flowrl.envs.so101.tasks.meshes import convex_pieces

    try:
        spec = mujoco.MjSpec.from_file(str(thing.mjcf))
        geoms = list(spec.geoms)
        model = spec.compile()
        first = spec.bodies[1]
    except (ValueError, IndexError) as error:
        cause = " ".join(str(error).split())
        raise FlowRLError(f"objects.{name}.mjcf: {thing.mjcf} is not MJCF with a body in it. {cause}") from error
    require(
        sum(bool(body.find_all("geom")) for body in spec.worldbody.bodies) <= 1,
        f"objects.{name}.mjcf: {thing.mjcf} has several objects. Keep one body under its worldbody.",
    )
    for geom, number in [(geom, geom.id) for geom in geoms if geom.meshname and (geom.contype or geom.conaffinity)]:
        mesh = model.geom_dataid[number]
        faces = model.mesh_face[model.mesh_faceadr[mesh] :][: model.mesh_facenum[mesh]]
        pieces = convex_pieces(trimesh.Trimesh(vertices_of(model, number), faces, process=False))
        _collide_as(spec, geom, pieces, f"piece {number}", pos=model.geom_pos[number], quat=model.geom_quat[number])
    for part in (*spec.keys, *spec.actuators, *spec.sensors, *first.joints):  # it gets our joint instead
        spec.delete(part)
    first.mocap = False
    first.pos = (0, 0, 0)
    return spec


def _collide_as(spec: mujoco.MjSpec, geom: Any, pieces: list[np.ndarray], name: str, **pose: Any) -> None:
    """The geom keeps its mass and its looks."""
    for number, vertices in enumerate(pieces):
        spec.add_mesh(name=f"{name} {number}", uservert=vertices.ravel(), scale=(1, 1, 1))
        touch = {"contype": geom.contype, "conaffinity": geom.conaffinity, "friction": geom.friction}
        geom.parent.add_geom(
            type=mujoco.mjtGeom.mjGEOM_MESH, meshname=f"{name} {number}", group=_UNSEEN, mass=0, **touch, **pose
        )
    if pieces:
        geom.contype = geom.conaffinity = 0
