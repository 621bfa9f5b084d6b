"""Things that stand around the workspace. They are only seen, and never touched."""

import mujoco
import numpy as np

from flowrl.envs.so101.scene import yaw_quat

_KINDS = (mujoco.mjtGeom.mjGEOM_BOX, mujoco.mjtGeom.mjGEOM_CYLINDER, mujoco.mjtGeom.mjGEOM_ELLIPSOID)
_AREA = np.array([[-0.1, -0.3], [0.36, 0.34]])
_MARGIN = 0.04  # beyond a workspace that fills that area
_HALF_SIZES = (0.008, 0.03)


def add_clutter(spec: mujoco.MjSpec, prefix: str, count: int) -> list[str]:
    names = [f"{prefix}_{number}" for number in range(count)]
    for number, name in enumerate(names):
        body = spec.worldbody.add_body(name=name)
        body.add_geom(name=name, type=_KINDS[number % len(_KINDS)], size=(0.01,) * 3, contype=0, conaffinity=0)
    return names


def scatter(
    model: mujoco.MjModel, names: list[str], shown: int, rng: np.random.Generator, workspace: list[list[float]]
) -> None:
    """`workspace` is kept free: its lowest and its highest (x, y)."""
    low, high = np.array(workspace)
    area = np.minimum(_AREA[0], low - _MARGIN), np.maximum(_AREA[1], high + _MARGIN)
    for name, turn in zip(names, rng.permutation(len(names)), strict=True):
        body = model.body(name)
        geom = model.geom(name)
        place = rng.uniform(*area)
        while ((low < place) & (place < high)).all():
            place = rng.uniform(*area)
        geom.size = rng.uniform(*_HALF_SIZES, 3)
        height = geom.size[1 if geom.type[0] == mujoco.mjtGeom.mjGEOM_CYLINDER else 2]
        body.pos = (*place, height)
        body.quat = yaw_quat(rng.uniform(0, np.pi))
        geom.rgba = (*rng.uniform(0, 1, 3), turn < shown)
