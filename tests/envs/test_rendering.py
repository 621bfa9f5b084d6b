import gc
import os
import subprocess
import sys

import gymnasium
import mujoco
import numpy as np
import pytest

import flowrl  # noqa: F401  registers the envs

SCRIPT = """
import os, sys, tempfile, flowrl, gymnasium
scratch = tempfile.TemporaryDirectory()  # makes finalisers run after MuJoCo's exit handler
env = gymnasium.make("flowrl/SO101Pick-v0")  # never closed
image = env.reset(seed=0)[0]["pixels"]["front"]
print(os.environ["MUJOCO_GL"], image.std() > 10, "torch" in sys.modules)
"""
linux = pytest.mark.skipif(sys.platform != "linux", reason="EGL and OSMesa are Linux backends")


def render_elsewhere(**variables):
    clean = {
        key: value for key, value in os.environ.items() if key not in ("MUJOCO_GL", "PYOPENGL_PLATFORM", "DISPLAY")
    }
    return subprocess.run([sys.executable, "-c", SCRIPT], env=clean | variables, capture_output=True, text=True)


def front(env):
    return env.reset(seed=0)[0]["pixels"]["front"]


@linux
def test_it_renders_with_nothing_set_and_without_torch():
    result = render_elsewhere()
    assert result.stdout.split()[1:] == ["True", "False"]
    assert "Error" not in result.stderr
    assert result.returncode == 0


@linux
def test_a_users_backend_is_kept():
    result = render_elsewhere(MUJOCO_GL="osmesa")
    assert result.stdout.split() == ["osmesa", "True", "False"] or "MUJOCO_GL=osmesa" in result.stderr
    assert "Exception ignored" not in result.stderr


@linux
def test_without_opengl_it_names_the_package():
    assert "apt-get install libegl1" in render_elsewhere(PYOPENGL_PLATFORM="none").stderr


def test_cameras_have_any_size_and_see_the_cube():
    pixels = gymnasium.make("flowrl/SO101Pick-v0", image_size=(240, 330)).reset(seed=0)[0]["pixels"]
    assert [image.shape for image in pixels.values()] == [(240, 330, 3)] * 2
    for image in pixels.values():
        assert ((image[..., 0] > 100) & (image[..., 1] < 50)).sum() > 50


def test_a_camera_can_be_moved():
    moved = gymnasium.make("flowrl/SO101Pick-v0", camera_poses={"front": {"position": [0.3, 0.4, 0.3]}})
    assert (front(moved) != front(gymnasium.make("flowrl/SO101Pick-v0"))).mean() > 0.1


def test_closing_one_env_leaves_the_others_pictures_alone():
    kept, closed = gymnasium.make("flowrl/SO101Pick-v0"), gymnasium.make("flowrl/SO101Place-v0", image_size=300)
    front(closed)
    before = front(kept)
    closed.close()
    gc.collect()
    np.testing.assert_array_equal(front(kept), before)


def test_an_env_that_is_collected_in_the_middle_of_anothers_picture_leaves_it_alone(monkeypatch):
    kept, dropped = gymnasium.make("flowrl/SO101Pick-v0"), [gymnasium.make("flowrl/SO101Place-v0", image_size=301)]
    before = front(kept)
    front(dropped[0])
    kept.reset(seed=1)
    render = mujoco.mjr_render

    def collect_and_render(*given):
        dropped.clear()
        gc.collect()
        render(*given)

    monkeypatch.setattr(mujoco, "mjr_render", collect_and_render)
    np.testing.assert_array_equal(front(kept), before)
