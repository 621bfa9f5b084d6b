"""Builds the MuJoCo model of the arm, at a desk, with a task's objects."""

from collections.abc import Mapping, Sequence

import mujoco
import numpy as np

from flowrl.base.errors import require
from flowrl.envs.so101 import scene
from flowrl.envs.so101.cameras import CameraPose, aim_cameras
from flowrl.envs.so101.clutter import add_clutter, scatter
from flowrl.envs.so101.desk import adapt_arm, furnish, set_servos
from flowrl.envs.so101.layout import add_sensors
from flowrl.envs.so101.randomize import prepare
from flowrl.envs.so101.settings import Desk, Randomization
from flowrl.envs.so101.shapes import reshape_arm
from flowrl.envs.so101.tasks.mechanisms import HANDLE, TRAY, part
from flowrl.envs.so101.tasks.task import Task


def build_scene(
    task: Task,
    desk: Desk,
    spread: Randomization,
    poses: Mapping[str, CameraPose],
    cameras: Sequence[str],
    meshes: str | None,
    canvas: Sequence[int],
) -> tuple[mujoco.MjModel, list[str]]:
    """The model, and the names of its objects. `canvas` is the height and width of the largest image."""
    fixed = [name for name in poses if poses[name].mount == "table"]
    stray = sorted(set(desk.backgrounds) - set(fixed))
    require(not stray, f"desk.backgrounds names {stray}. Only a camera on the table can have one.")
    spec = scene.arm_spec()
    if meshes is not None:
        reshape_arm(spec, meshes)
    adapt_arm(spec, desk)
    aim_cameras(spec, poses)
    before = len(spec.worldbody.bodies)
    task.add_objects(spec)
    names = [body.name for body in spec.worldbody.bodies[before:] if body.name]
    names += [part(name, which) for name in names for which in (TRAY, HANDLE) if spec.body(part(name, which))]
    furnish(spec, desk, bool(spread.textures), next((name for name in cameras if name in fixed), "front"))
    clutter = add_clutter(spec, "desk/clutter", desk.clutter)
    prepare(spec, spread)
    add_sensors(spec, names)
    spec.option.timestep = 1 / (desk.fps * desk.substeps)
    spec.visual.global_.offheight, spec.visual.global_.offwidth = canvas
    spec.memory = (1 + len(names) // 3 + len(spec.meshes) // 16) << 20

    model = spec.compile()
    scatter(model, clutter, len(clutter), np.random.default_rng(0), desk.workspace)
    set_servos(model, desk.stiffness, desk.damping, desk.torque)
    is_object = np.isin(model.body_rootid, [model.body(name).id for name in names])
    model.geom_friction[:, 0] *= desk.friction
    model.body_mass[is_object] *= desk.mass
    model.body_inertia[is_object] *= desk.mass
    mujoco.mj_setConst(model, mujoco.MjData(model))
    return model, names
