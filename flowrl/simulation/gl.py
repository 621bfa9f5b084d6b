"""Finds an OpenGL backend that works without a display."""

import os
import subprocess
import sys
from typing import Any

HEADLESS_BACKENDS = ("egl", "osmesa")
REMEDY = (
    "On Debian or Ubuntu run `sudo apt-get install libegl1 libegl-mesa0 libgl1-mesa-dri` (EGL) or "
    "`sudo apt-get install libosmesa6` (OSMesa), and leave MUJOCO_GL unset."
)


class NoOpenGLError(RuntimeError):
    """No OpenGL context could be made."""


def choose_backend() -> str:
    """Return the user's MUJOCO_GL, or set it to the first headless backend that works, for child processes too."""
    # llvmpipe's own threads only slow small frames down, and compete with the rollout workers. Mesa 22 has also
    # crashed with one.
    os.environ.setdefault("LP_NUM_THREADS", "0")
    if sys.platform == "linux" and not os.environ.get("MUJOCO_GL"):
        backend = next(filter(_works, HEADLESS_BACKENDS), None)
        if backend is None:
            raise NoOpenGLError(f"MuJoCo cannot render: neither EGL nor OSMesa works on this machine. {REMEDY}")
        os.environ["MUJOCO_GL"] = backend
    return os.environ.get("MUJOCO_GL", "").lower().strip()


def _works(backend: str) -> bool:
    # PyOpenGL binds a process to the first platform it tries, so each attempt gets a process of its own.
    probe = f"from mujoco.{backend} import GLContext; GLContext(8, 8).make_current()"
    return subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode == 0


def current_renderer() -> str | None:
    """The GL driver that has just rendered in this thread, such as ``llvmpipe (LLVM 15.0.6, 256 bits)``, if one has."""
    if "OpenGL" not in sys.modules:
        return None
    from OpenGL import GL, error

    try:
        return (GL.glGetString(GL.GL_RENDERER) or b"").decode() or None
    except error.Error:
        return None


def claim_context(env: Any) -> None:
    """Gymnasium's MuJoCo envs and robosuite render in whichever OpenGL context is current, which may be another's."""
    while env is not None:
        env = getattr(env, "unwrapped", env)
        if viewer := getattr(getattr(env, "mujoco_renderer", None), "viewer", None):
            viewer.make_context_current()
        if offscreen := getattr(getattr(env, "sim", None), "_render_context_offscreen", None):
            offscreen.gl_ctx.make_current()
        env = getattr(env, "_env", None)  # where lerobot's envs, and ours, keep the one that they adapt
