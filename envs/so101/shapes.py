"""Renders the arm in its true shape. The boxes stay, unseen, so the physics is the same."""

import functools
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
import yaml
from scipy.spatial import ConvexHull

from flowrl.envs.so101.settings import OUTLINE

_ONLY_SEEN: dict[str, Any] = {"type": mujoco.mjtGeom.mjGEOM_MESH, "contype": 0, "conaffinity": 0, "density": 0}
_HIDDEN = 3  # a geom group


def reshape_arm(spec: mujoco.MjSpec, meshes: str) -> None:
    """`spec` has only the arm. `meshes` is as in `SO101Config`."""
    for link in spec.bodies[1:]:
        for box in link.geoms:
            box.group = _HIDDEN
    if meshes == OUTLINE:
        _add_the_outline(spec)
    else:
        _add_maker_meshes(spec, Path(meshes).expanduser())


def _add_the_outline(spec: mujoco.MjSpec) -> None:
    for link, parts in zip(spec.bodies[1:], _outline(), strict=True):
        for kind, triangles in parts.items():
            name = f"{link.name}/{kind}"
            spec.add_mesh(name=name, uservert=triangles.ravel(), userface=np.arange(3 * len(triangles)))
            link.add_geom(spec.find_default(kind), meshname=name, **_ONLY_SEEN)


@functools.cache
def _outline() -> list[dict[str, np.ndarray]]:
    links = yaml.load(Path(__file__).with_name("outline.yaml").read_bytes(), yaml.CSafeLoader)
    return [{kind: np.concatenate(list(map(_triangles, pieces))) for kind, pieces in link.items()} for link in links]


def _triangles(millimetres: list[float]) -> np.ndarray:
    """Of a convex piece, (faces, 3, 3), each anticlockwise from outside."""
    hull = ConvexHull(np.reshape(millimetres, (-1, 3)) / 1000)
    triangles = hull.points[hull.simplices]
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    faces_inwards = (normals * hull.equations[:, :3]).sum(1) < 0
    return np.where(faces_inwards[:, None, None], triangles[:, ::-1], triangles)


def _add_maker_meshes(spec: mujoco.MjSpec, path: Path) -> None:
    if not path.is_file():
        raise ValueError(f"meshes={path} is not a file. Point it at so101_new_calib.xml, with its assets/ beside it.")
    maker = mujoco.MjSpec.from_file(str(path))
    links = spec.bodies[1:]
    maker_links = maker.bodies[1:]
    if len(maker_links) != len(links) or not np.allclose(
        [link.pos for link in links], [link.pos for link in maker_links], atol=1e-3
    ):
        raise ValueError(f"{path} does not have the SO-101's links. Use the maker's so101_new_calib.xml.")
    for mesh in maker.meshes:
        file = (path.parent / maker.meshdir / mesh.file).resolve()
        spec.add_mesh(name=mesh.name or file.stem, file=str(file), scale=mesh.scale)
    for link, maker_link in zip(links, maker_links, strict=True):
        for geom in maker_link.geoms:
            if geom.meshname and geom.group < _HIDDEN:
                rgba = maker.material(geom.material).rgba if geom.material else geom.rgba
                link.add_geom(meshname=geom.meshname, pos=geom.pos, quat=geom.quat, rgba=rgba, **_ONLY_SEEN)
