"""Makes someone else's simulator render less: only when asked to, at the policy's size, and leanly."""

import contextlib
import copy
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gymnasium
import numpy as np

from flowrl.simulation.physics import Physics
from flowrl.simulation.wrappers import inner_envs

LEAN_SIDE = 64
FILM_SIZE = (240, 240)
_FLOOR = (10, 10, 1)  # half its sides, and a tile's, in metres
_MAX_FACES = 400  # in the lean style, a robot's mesh with more is rendered as its bounding box
_FINE_UP_TO = 128  # pixels a side. Up to this, the lean style renders twice as finely, or small objects would flicker.


def size_for(look: str, image_size: int | Sequence[int] | None) -> tuple[int, int] | None:
    """The height and width at which flowrl renders, or None where that is left to the simulator."""
    size = LEAN_SIDE if image_size is None and look == "lean" else image_size
    return (size, size) if isinstance(size, int) else (size[0], size[1]) if size else None


class Painter:
    """Renders the cameras of a MuJoCo simulation, in place of the simulator's own code.

    The ``lean`` style has no shadows, reflections, sky or multisampling, and boxes for the robot's finer meshes.
    With a `grain`, in metres, it also leaves out the other meshes' finer detail.
    """

    def __init__(self, physics: Physics, look: str, size: tuple[int, int], grain: float | None = None) -> None:
        import mujoco

        self.size = size
        self._physics = physics
        self._lean = look == "lean"
        self._grain = grain
        self._renderer: Any = None
        model = physics.model
        meshes = np.flatnonzero((model.geom_type == mujoco.mjtGeom.mjGEOM_MESH) & physics.is_robot[model.geom_bodyid])
        self._boxed = meshes[model.mesh_facenum[model.geom_dataid[meshes]] > _MAX_FACES] if self._lean else meshes[:0]
        self._fineness = 2 if self._lean and max(size) <= _FINE_UP_TO else 1
        self._canvas = np.maximum(np.multiply(size, self._fineness), FILM_SIZE).tolist()

    def __call__(self, camera: Any) -> np.ndarray:
        import mujoco

        from flowrl.envs.foreign.meshes import coarsen
        from flowrl.envs.rendering import shared_renderer

        model = self._physics.model
        data = self._physics.posed()
        for stage in (mujoco.mj_comPos, mujoco.mj_camlight, mujoco.mj_tendon):
            stage(model, data)
        if self._renderer is None:
            ours = copy.copy(model)  # the env may render too, or check its settings
            ours.vis.global_.offheight, ours.vis.global_.offwidth = self._canvas
            if self._lean:
                ours.vis.quality.offsamples = 0
                ours.vis.quality.shadowsize = 0
                ours.vis.quality.numslices = 10
                ours.vis.quality.numstacks = 6
                ours.vis.quality.numquads = 2
                endless = (ours.geom_type == mujoco.mjtGeom.mjGEOM_PLANE) & (ours.geom_size[:, 0] == 0)
                ours.geom_size[endless] = _FLOOR  # or it would be 40,000 tiles
                if self._grain:
                    coarsen(ours, self._grain)
            assets = model.names, zlib.crc32(model.tex_data), zlib.crc32(model.mesh_vert)
            self._renderer = shared_renderer(ours, assets, effects=not self._lean)
        fineness = 1 if self.size == FILM_SIZE else self._fineness
        height, width = self.size
        image = self._renderer.render(model, data, camera, fineness * height, fineness * width, self._boxed)
        if fineness == 1:
            return image
        rows = image[::2].astype(np.uint16) + image[1::2]
        return ((rows[:, ::2] + rows[:, 1::2] + 2) // 4).astype(np.uint8)

    @contextlib.contextmanager
    def filming(self) -> Iterator[None]:
        size = self.size
        self.size = FILM_SIZE
        try:
            yield
        finally:
            self.size = size


class Switch:
    """Stands in for the function with which a simulator renders. While it is off, it repeats the last pictures."""

    def __init__(self, render: Callable[..., Any]) -> None:
        self.draw = render
        self.on = True
        self._last: dict[str, Any] = {}

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        key = repr((arguments, options))
        if self.on or key not in self._last:
            self._last[key] = self.draw(*arguments, **options)
        return self._last[key]


def install_switch(env: gymnasium.Env, painter: Painter | None = None) -> Switch | None:
    """Put a switch, and behind it any `painter`, in place of the innermost function that renders.

    Returns None if there is a painter, and it cannot be told which camera the simulator renders.
    """
    *_, simulator = inner_envs(env)
    replacement: Callable[..., Any] | None = None
    if hasattr(getattr(simulator, "physics", None), "render"):  # dm_control
        owner = simulator.physics
        name = "render"
        replacement = painter and (lambda height=0, width=0, camera_id=-1: painter(camera_id))
    elif hasattr(getattr(simulator, "sim", None), "render"):  # robosuite, which builds a new `sim` at each reset
        return None
    else:
        owner = simulator
        name = "_render" if callable(getattr(simulator, "_render", None)) else "render"
        if renderer := getattr(simulator, "mujoco_renderer", None):  # Gymnasium's MuJoCo envs
            replacement = painter and (lambda: painter(renderer.camera_id))
        elif view := getattr(simulator, "_render_camera_params", None):  # so101-nexus
            replacement = painter and (lambda: painter(view()))
    if (painter and not replacement) or not hasattr(owner, name):
        return None
    switch = Switch(replacement or getattr(owner, name))
    setattr(owner, name, switch)
    return switch
