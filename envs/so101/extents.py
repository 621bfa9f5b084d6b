"""Measures the objects of a compiled scene."""

import functools
import logging
from dataclasses import dataclass

import mujoco
import numpy as np

from flowrl.base.errors import require

log = logging.getLogger(__name__)
LARGEST = 1.0  # metres
_SMALLEST = 0.001
_SHOWN_GROUPS = 3  # MuJoCo renders the geom groups below this
_AGREEMENT = 0.2  # of an object's length, between what is seen and what is touched
_KINDS = mujoco.mjtGeom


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
    own, solid, _ = _geoms(model, name)
    require(own.any(), f"objects.{name} has no geom. Give it one.")
    is_fixed = model.body(name).mocapid[0] >= 0
    require(solid.any() or is_fixed, f"objects.{name} has no geom that collides, so it would fall. Give it one.")
    extent = _extent(model, name, solid if solid.any() else own)
    require_plausible_size(name, 2 * extent.half.max())
    return extent


def require_plausible_size(name: str, across: float) -> None:
    require(across <= LARGEST, f"objects.{name} is {across:.3g} m across. For millimetres, give it scale: 0.001.")
    require(across >= _SMALLEST, f"objects.{name} is only {across:.3g} m across. Give it a larger size or scale.")


def disagreement(model: mujoco.MjModel, name: str) -> str | None:
    """Whether the cameras show an object where the jaws can touch it."""
    _, solid, shown = _geoms(model, name)
    if not shown.any():
        return f"objects.{name} is invisible: all its geoms are transparent, or in a group above 2."
    if not solid.any():
        return None
    touched, seen = (_extent(model, name, geoms) for geoms in (solid, shown))
    gap = np.abs([touched.low - seen.low, touched.high - seen.high]).max()
    if gap > _AGREEMENT * 2 * touched.half.max():
        return f"objects.{name} is rendered up to {1000 * gap:.0f} mm from where it collides. Check its geoms."
    return None


def _geoms(model: mujoco.MjModel, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Masks of the object's geoms: all, those that collide, and those that are rendered."""
    body = model.body(name)
    is_a_part = body.parentid[0] > 0  # such as a drawer's handle
    own = (model.geom_bodyid if is_a_part else model.body_rootid[model.geom_bodyid]) == body.id
    solid = own & (model.geom_contype | model.geom_conaffinity).astype(bool)
    return own, solid, own & (model.geom_group < _SHOWN_GROUPS) & (model.geom_rgba[:, 3] > 0)


def _extent(model: mujoco.MjModel, name: str, geoms: np.ndarray) -> Extent:
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    origin = data.body(name).xpos
    axes = data.body(name).xmat.reshape(3, 3) if model.body(name).parentid[0] else np.eye(3)
    points = np.concatenate(
        [
            _outermost(model, geom, axes.T @ data.geom_xmat[geom].reshape(3, 3))
            + (data.geom_xpos[geom] - origin) @ axes
            for geom in np.flatnonzero(geoms).tolist()
        ]
    )
    return Extent(points.min(0), points.max(0))


def _outermost(model: mujoco.MjModel, geom: int, axes: np.ndarray) -> np.ndarray:
    """Points with the bounding box of a geom that is turned to these `axes`."""
    kind = model.geom_type[geom]
    size = model.geom_size[geom]
    if kind == _KINDS.mjGEOM_MESH:
        return vertices_of(model, geom) @ axes.T
    along = np.abs(axes[:, 2])
    if kind == _KINDS.mjGEOM_SPHERE:
        half = np.full(3, size[0])
    elif kind == _KINDS.mjGEOM_CAPSULE:
        half = along * size[1] + size[0]
    elif kind == _KINDS.mjGEOM_CYLINDER:
        half = along * size[1] + size[0] * np.sqrt((1 - along**2).clip(0))
    elif kind == _KINDS.mjGEOM_ELLIPSOID:
        half = np.linalg.norm(axes * size, axis=1)
    else:
        half = np.abs(axes) @ size
    return np.stack([-half, half])


def vertices_of(model: mujoco.MjModel, geom: int) -> np.ndarray:
    mesh = model.geom_dataid[geom]
    return model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
