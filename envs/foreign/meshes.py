"""Thins scanned meshes, whose faces are far smaller than a pixel and take most of a software renderer's time."""

import mujoco
import numpy as np


def coarsen(model: mujoco.MjModel, grain: float) -> None:
    """Merge each mesh's vertices within cubes of `grain` metres, and drop the faces that vanish.

    The model can then only be rendered. Its remaining faces keep their own normals and texture coordinates.
    """
    for mesh in range(model.nmesh):
        vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
        _, chosen, cube = np.unique(vertices // grain, return_index=True, return_inverse=True, axis=0)
        first = model.mesh_faceadr[mesh]
        faces = model.mesh_face[first:][: model.mesh_facenum[mesh]]
        faces[:] = chosen[cube][faces]
        kept = np.flatnonzero((faces != np.roll(faces, 1, axis=1)).all(1))
        for table in (model.mesh_face, model.mesh_facenormal, model.mesh_facetexcoord):
            table[first:][: len(kept)] = table[first + kept]
        model.mesh_facenum[mesh] = len(kept)
