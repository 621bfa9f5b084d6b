"""What is the same in every episode of a user's set-up, but differs from the bare default."""

from typing import Any

import mujoco
import numpy as np

from flowrl.envs.so101.photographs import read_photo
from flowrl.envs.so101.settings import MAKERS_TORQUE, Desk
from flowrl.envs.so101.units import JOINTS

# No object of a task has a slash in its name.
CLOTH = "desk/cloth"
BACKDROP = "desk/backdrop"
SURFACES = (CLOTH, BACKDROP)
PHOTO_SIDE = 512
_TABLE_HALF = 0.5
MIDDLE = np.array([0.2, 0.0])
_WALL_BEHIND = 0.45  # from the workspace
_WALL_HALF = (0.8, 0.45)  # its width and height
SERVO_SHADE = 0.3  # the printed parts are brighter
_PAST_THE_REST = np.radians(6)  # real arms rest a little beyond the maker's joint ranges


def adapt_arm(spec: mujoco.MjSpec, desk: Desk) -> None:
    """Give the arm this desk's height and colour, and room to reach its first pose."""
    spec.body("base").pos = (0, 0, -desk.table_height)
    for geom in spec.geoms if desk.arm_color else ():
        if geom.name != "table" and max(geom.rgba[:3]) > SERVO_SHADE:
            geom.rgba = (*desk.arm_color, 1)  # type: ignore[misc]
    for name, angle, offset in zip(JOINTS, desk.first_pose or (), desk.joint_offsets, strict=False):
        joint = spec.joint(name)
        rest = np.radians(angle + offset)
        joint.range = min(joint.range[0], rest - _PAST_THE_REST), max(joint.range[1], rest + _PAST_THE_REST)


def set_servos(model: mujoco.MjModel, stiffness: Any, damping: Any, torque: float) -> None:
    """Turn the maker's servos into others. Stiffness and damping are each one number or six, as in `Desk`."""
    share = torque / MAKERS_TORQUE
    in_the_joint = model.dof_damping[: len(JOINTS)]
    model.actuator_forcerange *= share
    if stiffness is None:  # the maker's controller, on a weaker motor
        model.actuator_gainprm *= share
        model.actuator_biasprm *= share
    else:
        model.actuator_gainprm[:, 0] = stiffness
        model.actuator_biasprm[:, 1] = np.negative(stiffness)
        model.actuator_biasprm[:, 2] = 0
        in_the_joint[:] = damping
    # The torque over the joint's damping is its top speed. To keep that, some damping moves under the torque's limit.
    model.actuator_biasprm[:, 2] -= (1 - share) * in_the_joint
    in_the_joint *= share


def furnish(spec: mujoco.MjSpec, desk: Desk, all_surfaces: bool, camera: str = "front") -> None:
    """Add the photographs and shadows. With `all_surfaces`, those without a photograph are there but unseen.

    The backdrop faces this `camera`.
    """
    away = MIDDLE - spec.camera(camera).pos[:2]
    away = away / np.linalg.norm(away) if np.linalg.norm(away) > 0.01 else np.array([-1.0, 0])
    wall = (*(MIDDLE + _WALL_BEHIND * away), _WALL_HALF[1])
    poses = {
        CLOTH: {"pos": (*MIDDLE, 0.0002), "xyaxes": (0, 1, 0, -1, 0, 0), "size": (_TABLE_HALF, _TABLE_HALF, 1)},
        BACKDROP: {"pos": wall, "xyaxes": (away[1], -away[0], 0, 0, 0, 1), "size": (*_WALL_HALF, 1)},
    }
    for name, photo in zip(SURFACES, (desk.table, desk.backdrop), strict=True):
        if photo or all_surfaces:
            plane = {
                "type": mujoco.mjtGeom.mjGEOM_PLANE,
                "contype": 0,
                "conaffinity": 0,
                "rgba": (1, 1, 1, bool(photo)),
            }
            material = add_picture(spec, name, np.asarray(read_photo(photo).resize((PHOTO_SIDE,) * 2))) if photo else ""
            spec.worldbody.add_geom(name=name, material=material, **plane, **poses[name])
    if desk.shadows:
        allow_shadows(spec)
        spec.light("lamp").castshadow = True


def allow_shadows(spec: mujoco.MjSpec) -> None:
    """Near the arm, once the lamp casts them."""
    spec.visual.quality.shadowsize = 512
    spec.light("lamp").pos = (0.35, -0.15, 0.5)


def table_points(spots: np.ndarray) -> np.ndarray:
    """The (x, y) at spots of the table's photograph, which are given as shares of its width and its height."""
    return MIDDLE + _TABLE_HALF * (2 * spots[..., ::-1] - 1)


def add_picture(spec: mujoco.MjSpec, name: str, pixels: np.ndarray) -> str:
    """Returns the name of a material that shows it."""
    height, width, _ = pixels.shape
    texture: Any = spec.add_texture(name=name, type=mujoco.mjtTexture.mjTEXTURE_2D, width=width, height=height)
    texture.data = pixels.tobytes()
    spec.add_material(name=name, specular=0).textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = name
    return name
