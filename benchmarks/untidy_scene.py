"""What stands on and around an untidy desk. It shares no code with flowrl's scenes, and has no physics."""

from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

KIND = mujoco.mjtGeom
_SKIN = (0.8, 0.6, 0.5, 1)
_BLACK = (0.05, 0.05, 0.05, 1)
_CLUTTER = 8


def build(world: dict[str, Any], task: dict[str, Any], looks: dict[str, Any], rng: np.random.Generator) -> Any:
    """A `MjSpec` without cameras. The table is at z = 0. The hand, the objects and the clutter are mocap bodies."""
    desk = world["desk"]
    spec = _arm(world["meshes"], desk["arm_color"])
    spec.body("base").pos = (0, 0, -desk["table_height"])
    for link, end in (("upper_arm", (-0.1, -0.06, 0.02)), ("lower_arm", (-0.13, 0.035, 0.03))):  # cables
        spec.body(link).add_geom(type=KIND.mjGEOM_CAPSULE, fromto=(0, 0, 0.05, *end), size=(0.002, 0, 0), rgba=_BLACK)
    for pose in world["camera_poses"].values():
        if pose.get("mount") == "gripper":  # its housing, behind the lens
            back = np.subtract(pose["position"], pose["target"])
            middle = pose["position"] + 0.024 * back / np.linalg.norm(back)
            spec.body("gripper").add_geom(type=KIND.mjGEOM_BOX, pos=middle, size=(0.012,) * 3, rgba=_BLACK)

    side = np.sign(task["objects"]["box"]["start"]["y"][0])
    leader = _arm(world["meshes"], rng.uniform(0.1, 0.9, 3))
    _add_hand(leader.body("gripper"), elbow=(0.05, 0.1, 0.25))
    spec.attach(
        leader, prefix="leader/", frame=spec.worldbody.add_frame(pos=(-0.08, -side * rng.uniform(0.33, 0.42), 0))
    )
    _add_hand(spec.worldbody.add_body(name="hand", mocap=True), elbow=(0.25, -side * 0.15, 0.15))
    _add_room(spec, desk, rng)

    block, box = task["objects"]["block"], task["objects"]["box"]
    body, half = spec.worldbody.add_body(name="block", mocap=True), block["size"] / 2
    for sign, color in ((-1, block["color"]), (1, looks["other_half"] or block["color"])):
        body.add_geom(type=KIND.mjGEOM_BOX, pos=(sign * half / 2, 0, 0), size=(half / 2, half, half), rgba=(*color, 1))
    _add_container(spec.worldbody.add_body(name="box", mocap=True), box["size"], (*box["color"], 1))
    for number in range(_CLUTTER):
        color = (block["color"], box["color"])[number] if number < 2 else rng.uniform(0, 1, 3)
        kind, size = [KIND.mjGEOM_BOX, KIND.mjGEOM_CYLINDER][rng.integers(2)], rng.uniform(0.012, 0.04, 3)
        body = spec.worldbody.add_body(name=f"clutter{number}", mocap=True)
        body.add_geom(type=kind, size=size, pos=(0, 0, size[2 if kind == KIND.mjGEOM_BOX else 1]), rgba=(*color, 1))
    return spec


def clutter_places(rng: np.random.Generator, episodes: int) -> np.ndarray:
    """(episodes, things, 3), around the work space. Now and then one is moved."""
    bearing = rng.uniform(-2, 2, (episodes, _CLUTTER))
    reach = rng.uniform(0.31, 0.42, bearing.shape)
    places = np.stack([0.08 + reach * np.cos(bearing), reach * np.sin(bearing), 0 * reach], axis=-1)
    for episode in range(1, episodes):
        stays = rng.uniform(size=_CLUTTER) > 0.08
        places[episode, stays] = places[episode - 1, stays]
    return places


def _arm(meshes: str, color: Any) -> Any:
    spec = mujoco.MjSpec.from_file(meshes)
    for geom in [geom for geom in spec.geoms if geom.group == 3]:
        spec.delete(geom)
    for material in spec.materials:
        if "sts3215" not in material.name:
            material.rgba = (*color, 1)
    return spec


def _add_hand(body: Any, elbow: tuple[float, float, float]) -> None:
    body.add_geom(type=KIND.mjGEOM_ELLIPSOID, pos=(0.02, 0, 0.01), size=(0.05, 0.04, 0.025), rgba=_SKIN)
    body.add_geom(type=KIND.mjGEOM_CAPSULE, fromto=(0.03, 0, 0.02, *elbow), size=(0.028, 0, 0), rgba=_SKIN)


def _add_container(body: Any, size: list[float], rgba: tuple[float, ...]) -> None:
    """Two numbers are a round bowl's, whose wall leans outwards."""
    if len(size) == 3:
        x, y, z = np.divide(size, 2)
        body.add_geom(type=KIND.mjGEOM_BOX, size=(x, y, 0.001), rgba=rgba)
        for sign in (-1, 1):
            body.add_geom(type=KIND.mjGEOM_BOX, pos=(sign * (x - 0.001), 0, z), size=(0.001, y, z), rgba=rgba)
            body.add_geom(type=KIND.mjGEOM_BOX, pos=(0, sign * (y - 0.001), z), size=(x, 0.001, z), rgba=rgba)
        return
    radius, height, lean = size[0] / 2, size[1], 0.15
    middle = radius - np.tan(lean) * height / 2
    body.add_geom(type=KIND.mjGEOM_CYLINDER, size=(2 * middle - radius, 0.001, 0), rgba=rgba)
    for angle in np.linspace(0, 2 * np.pi, 32, endpoint=False):
        quat = Rotation.from_euler("ZY", [angle, lean]).as_quat(scalar_first=True)
        place = (middle * np.cos(angle), middle * np.sin(angle), height / 2)
        body.add_geom(type=KIND.mjGEOM_BOX, pos=place, quat=quat, size=(0.001, 0.1 * radius, height / 2), rgba=rgba)


def _add_room(spec: Any, desk: dict[str, Any], rng: np.random.Generator) -> None:
    for name, height, half in (("table", 0, (0.5, 0.7)), ("backdrop", -0.7, (6, 6))):
        pixels = np.asarray(Image.open(Path(desk[name])))
        texture = spec.add_texture(name=name, type=mujoco.mjtTexture.mjTEXTURE_2D, width=512, height=512)
        texture.data = pixels.tobytes()
        spec.add_material(name=name, specular=0.1).textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = name
        spec.worldbody.add_geom(type=KIND.mjGEOM_PLANE, pos=(0.25, 0, height), size=(*half, 0.25), material=name)
    lamp = np.append(rng.uniform(-0.7, 0.9, 2), 1.3)
    spec.worldbody.add_light(pos=lamp, dir=(0.2, 0, 0) - lamp, diffuse=[rng.uniform(0.35, 0.6)] * 3, exponent=2)
    spec.visual.headlight.ambient = [rng.uniform(0.3, 0.4)] * 3
    spec.visual.headlight.diffuse = [0.15] * 3
    spec.visual.headlight.specular = [0] * 3
    spec.visual.quality.shadowsize = 1024
    spec.visual.quality.offsamples = 0
    spec.visual.quality.numslices = spec.visual.quality.numstacks = 10
    spec.stat.extent = 1
    spec.visual.map.znear = 0.005
