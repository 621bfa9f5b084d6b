import mujoco
import numpy as np

from flowrl.envs.foreign.meshes import coarsen
from flowrl.envs.rendering import Renderer

BALL = """<mujoco><asset><mesh name="ball" builtin="sphere" params="4" scale=".1 .1 .1"/></asset><worldbody>
<camera pos="0 0 .4"/><geom type="mesh" mesh="ball" rgba="1 0 0 1"/></worldbody></mujoco>"""


def picture(model):
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    return Renderer(model).render(model, data, 0, 64, 64).astype(int)


def test_a_coarser_mesh_has_far_fewer_faces_and_looks_nearly_the_same():
    model = mujoco.MjModel.from_xml_string(BALL)
    faces, before = model.mesh_facenum[0], picture(model)
    coarsen(model, 0.025)
    assert model.mesh_facenum[0] < faces / 4
    assert np.abs(picture(model) - before).mean() < 0.15 * before.mean()
