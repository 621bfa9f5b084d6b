"""The one loader of objects' meshes. MuJoCo collides a mesh as its convex hull, so a hollow one is cut into pieces."""

import functools
import hashlib
import tempfile
from pathlib import Path

import numpy as np
import platformdirs
import trimesh

from flowrl.base.errors import FlowRLError, require

FORMATS = (".stl", ".obj", ".ply", ".glb")
MAX_BYTES = 100_000_000
MAX_FACES = 200_000
_THINNEST = 1e-3  # as a share of its length
_CONVEX = 0.97  # the share of its hull that a mesh fills, from which the hull will do
_MAX_PIECES = 32
_CONCAVITY = 0.05  # that a piece may keep, as a share of the mesh's size
_Y_UP = trimesh.transformations.rotation_matrix(np.pi / 2, (1, 0, 0))  # glTF's convention


def read_mesh(file: Path, scale: float) -> trimesh.Trimesh:
    """All that the file shows, as one centred mesh. It is shared, so nothing may change it."""
    return _read(file, file.stat().st_mtime_ns, scale)


@functools.lru_cache(maxsize=32)
def _read(file: Path, modified: int, scale: float) -> trimesh.Trimesh:
    kind = file.suffix.lower()
    require(kind in FORMATS, f"{file} is no {', '.join(FORMATS)} file. Export it as one of those.")
    require(file.stat().st_size <= MAX_BYTES, f"{file} has over {MAX_BYTES // 10**6} MB. Simplify the mesh.")
    try:
        mesh = trimesh.load_scene(file, process=False, skip_materials=True).to_mesh()
    except Exception as error:
        raise FlowRLError(f"Cannot read the mesh {file} ({error!r}). Export it again.") from error
    require(len(mesh.faces) and np.isfinite(mesh.vertices).all(), f"{file} holds no surface. Export it again.")
    require(len(mesh.faces) <= MAX_FACES, f"{file} has {len(mesh.faces):,} faces. Simplify it to {MAX_FACES:,}.")
    mesh = trimesh.Trimesh(mesh.vertices * scale, mesh.faces, process=False)
    mesh.remove_unreferenced_vertices()
    sides = np.linalg.svd(mesh.vertices - mesh.vertices.mean(0), compute_uv=False)
    require(sides[-1] > _THINNEST * sides[0], f"{file} is flat. Give it a thickness.")
    mesh.apply_translation(-mesh.bounds.mean(0))  # a body far from its own origin is simulated badly
    if kind == ".glb":
        mesh.apply_transform(_Y_UP)
    if _volume(mesh) < 0:  # MuJoCo would show only its far side
        mesh.invert()
    return mesh


def convex_pieces(mesh: trimesh.Trimesh) -> list[np.ndarray]:
    """The vertices of each piece, or no pieces if the whole is convex. They are kept on disk, for other processes."""
    digest = hashlib.sha256(mesh.vertices.tobytes() + mesh.faces.tobytes()).hexdigest()[:24]
    if digest not in _pieces:
        file = platformdirs.user_cache_path("flowrl") / f"pieces_{digest}.npz"
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as partial:
                np.savez(partial, *_decompose(mesh))
            Path(partial.name).replace(file)
        _pieces[digest] = list(np.load(file).values())
    return _pieces[digest]


_pieces: dict[str, list[np.ndarray]] = {}


def _decompose(mesh: trimesh.Trimesh) -> list[np.ndarray]:
    welded = trimesh.Trimesh(mesh.vertices, mesh.faces)
    for whole in (mesh, welded):  # a modeller's own parts are exact, where they are convex
        parts = trimesh.graph.connected_components(whole.edges) if len(whole.vertices) else []
        if len(parts) <= _MAX_PIECES and all(_is_convex(whole, part) for part in parts):
            return [whole.vertices[part] for part in parts] if len(parts) > 1 else []
    import coacd  # only here, since it is slow to import

    coacd.set_log_level("error")
    search = {"mcts_nodes": 8, "mcts_iterations": 20, "mcts_max_depth": 2, "resolution": 1000}
    found = coacd.run_coacd(coacd.Mesh(welded.vertices, welded.faces), _CONCAVITY, _MAX_PIECES, seed=0, **search)
    pieces = [vertices.clip(*mesh.bounds) for vertices, _ in found]  # it thickens a mesh that is not watertight
    return [piece for piece in pieces if np.linalg.matrix_rank(piece - piece[0], tol=1e-5) == 3]


def _is_convex(mesh: trimesh.Trimesh, vertices: np.ndarray) -> bool:
    part = trimesh.Trimesh(mesh.vertices, mesh.faces[np.isin(mesh.faces, vertices).all(1)], process=False)
    part.remove_unreferenced_vertices()
    if not part.is_watertight or np.linalg.matrix_rank(part.vertices - part.vertices[0]) < 3:
        return False
    return abs(_volume(part)) >= _CONVEX * part.convex_hull.volume


def _volume(mesh: trimesh.Trimesh) -> float:
    """It is negative if the faces point inwards."""
    return float(np.linalg.det(mesh.triangles - mesh.vertices.mean(0)).sum() / 6)
