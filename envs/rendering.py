"""Offscreen MuJoCo rendering that works headless, with one GL context for all the envs of a process."""

import atexit
import functools
import importlib
import os
import threading
import weakref
from collections.abc import Hashable, Mapping
from typing import Any

import mujoco
import numpy as np

from flowrl.simulation.gl import HEADLESS_BACKENDS, REMEDY, NoOpenGLError, choose_backend

_HIDDEN = 5  # a geom group that MuJoCo does not show


def _make_context(width: int, height: int) -> Any:
    backend = choose_backend()
    try:
        # `mujoco.GLContext` was fixed when mujoco was imported, possibly before a backend was chosen.
        module = importlib.import_module(f"mujoco.{backend}") if backend in HEADLESS_BACKENDS else mujoco
        context = module.GLContext(width, height)
        context.make_current()
    except Exception as error:
        raise NoOpenGLError(f"MuJoCo cannot render with MUJOCO_GL={backend}: {error}. {REMEDY}") from error
    return context


class Renderer:
    """Renders any model that has the same assets as the one it was made from.

    `effects` are shadows, reflections, the sky and haze.
    """

    def __init__(self, model: mujoco.MjModel, effects: bool = False) -> None:
        _free_dropped()
        self._gl = _make_context(model.vis.global_.offwidth, model.vis.global_.offheight)
        self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        self._scene = mujoco.MjvScene(model, maxgeom=model.ngeom + model.nsite + model.nwrap + 64)
        for flag in ("SHADOW", "REFLECTION", "SKYBOX", "HAZE"):
            self._scene.flags[getattr(mujoco.mjtRndFlag, f"mjRND_{flag}")] = effects
        self._options = mujoco.MjvOption()
        self._camera = mujoco.MjvCamera()
        dropped = _dropped(os.getpid(), threading.get_ident())
        # Registered after MuJoCo's own exit handler, so that they run before that one closes the display.
        atexit.register(_free_dropped)
        atexit.register(weakref.finalize(self, dropped.append, (self._gl, self._context)))

    def render(
        self,
        model: mujoco.MjModel,
        data: mujoco.MjData,
        camera: str | int | Mapping[str, Any] | None,
        height: int,
        width: int,
        boxed: Any = slice(0),
    ) -> np.ndarray:
        """Return an (height, width, 3) uint8 image. The geoms that `boxed` indexes are rendered as boxes.

        `camera` is one of the model's, or the fields in which a free camera differs from the default one.
        """
        self._render(model, data, camera, boxed, viewport := mujoco.MjrRect(0, 0, width, height))
        image = np.empty((height, width, 3), np.uint8)
        mujoco.mjr_readPixels(image, None, viewport, self._context)
        return image[::-1].copy()

    def segment(
        self, model: mujoco.MjModel, data: mujoco.MjData, camera: str, height: int, width: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each pixel's geom, or -1 for none or a plane, and its depth in metres."""
        flags = [mujoco.mjtRndFlag.mjRND_SEGMENT.value, mujoco.mjtRndFlag.mjRND_IDCOLOR.value]
        self._scene.flags[flags] = True
        image, depth = self.without_planes(model, data, camera, height, width)
        self._scene.flags[flags] = False
        geoms = np.array([-1, *(geom.objid for geom in self._scene.geoms[: self._scene.ngeom])], np.int16)
        near = model.vis.map.znear * model.stat.extent
        far = model.vis.map.zfar * model.stat.extent
        numbers = image[..., 0] + np.uint16(256) * image[..., 1]
        return geoms[numbers], float(near) / (1 - depth * float(1 - near / far))

    def without_planes(
        self, model: mujoco.MjModel, data: mujoco.MjData, camera: str, height: int, width: int, but: str | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """An image, and OpenGL's depth, which is 1 where nothing is. The plane that `but` names is kept."""
        groups = model.geom_group.copy()
        model.geom_group[model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE] = _HIDDEN
        if but:
            model.geom(but).group = groups[model.geom(but).id]
        self._render(model, data, camera, slice(0), viewport := mujoco.MjrRect(0, 0, width, height))
        model.geom_group[:] = groups
        image = np.empty((height, width, 3), np.uint8)
        depth = np.empty((height, width), np.float32)
        mujoco.mjr_readPixels(image, depth, viewport, self._context)
        return image[::-1], depth[::-1]

    def _render(self, model: mujoco.MjModel, data: mujoco.MjData, camera: Any, boxed: Any, viewport: Any) -> None:
        self._gl.make_current()
        if camera in (None, -1) or isinstance(camera, Mapping):
            mujoco.mjv_defaultFreeCamera(model, self._camera)
            for name, value in camera.items() if isinstance(camera, Mapping) else ():
                setattr(self._camera, name, value)
        else:
            self._camera.type = mujoco.mjtCamera.mjCAMERA_FIXED
            self._camera.fixedcamid = model.camera(camera).id
        kinds = model.geom_type[boxed].copy()
        model.geom_type[boxed] = mujoco.mjtGeom.mjGEOM_BOX
        mujoco.mjv_updateScene(model, data, self._options, None, self._camera, mujoco.mjtCatBit.mjCAT_ALL, self._scene)
        model.geom_type[boxed] = kinds
        mujoco.mjr_render(viewport, self._scene, self._context)


@functools.cache
def _dropped(pid: int, thread: int) -> list[tuple[Any, mujoco.MjrContext]]:
    """The contexts of this thread's former renderers, which wait until it makes the next.

    Freeing one changes the current context, and the garbage collector may run in the middle of another's picture.
    """
    return []


def _free_dropped() -> None:
    dropped = _dropped(os.getpid(), threading.get_ident())
    while dropped:
        gl, context = dropped.pop()
        gl.make_current()  # MuJoCo deletes its buffers from whichever GL context is current
        context.free()
        gl.free()
        gl.free = lambda: None  # MuJoCo 3 frees it again when it is collected, which may be after its module is gone


@functools.cache
def _renderers(pid: int) -> weakref.WeakValueDictionary[Hashable, Renderer]:
    """The live renderers of one process: a forked child cannot use its parent's."""
    return weakref.WeakValueDictionary()


def shared_renderer(model: mujoco.MjModel, assets: Hashable, effects: bool = False) -> Renderer:
    """Return this process's renderer for models with these `assets`. It lives as long as someone holds it."""
    key = (assets, effects, model.ngeom, model.vis.global_.offwidth, model.vis.global_.offheight)
    renderers = _renderers(os.getpid())
    renderer = renderers.get(key)
    if renderer is None:
        renderer = renderers[key] = Renderer(model, effects)
    return renderer
