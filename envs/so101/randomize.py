"""Per-episode variation of the scene's appearance, the physics and the servos."""

from collections.abc import Sequence
from dataclasses import astuple

import mujoco
import numpy as np
from PIL import Image

from flowrl.envs.so101.clutter import add_clutter, scatter
from flowrl.envs.so101.desk import CLOTH, MIDDLE, SURFACES, add_picture, allow_shadows
from flowrl.envs.so101.servos import Servos
from flowrl.envs.so101.settings import Desk, Randomization
from flowrl.envs.so101.units import JOINTS

_PATTERNS = 32
_PATTERN_SIDE = 128
_LAMP_DISTANCE = 0.8  # metres
_SLANT = 0.7  # the longest shadow along each axis, as a share of the height that casts it


def prepare(spec: mujoco.MjSpec, spread: Randomization) -> None:
    """Add to a scene what its `Randomizer` will switch on and off."""
    add_clutter(spec, "desk/distractor", spread.distractors)
    if spread.shadows:
        allow_shadows(spec)
    rng = np.random.default_rng(0)
    for number in range(_PATTERNS if spread.textures else 0):
        add_picture(spec, f"pattern_{number}", _pattern(rng))


def _pattern(rng: np.random.Generator) -> np.ndarray:
    """Blotches, streaks or tiles, in shades of two colours."""
    grid = rng.uniform(0, 1, 2 ** rng.integers(1, 7, 2))
    resampling = Image.Resampling.NEAREST if rng.uniform() < 0.3 else Image.Resampling.BICUBIC
    mix = np.asarray(Image.fromarray(grid.astype(np.float32)).resize((_PATTERN_SIDE,) * 2, resampling))[..., None]
    light = rng.uniform(0.7, 1, 3)
    dark = rng.uniform(0.3, 0.9) * rng.uniform(0.7, 1, 3)
    return (255 * (dark + (light - dark) * mix).clip(0, 1)).astype(np.uint8)


class Randomizer:
    """Redraws a model's values around those it had when this was made. `apply` also sets the attributes below."""

    _FIELDS = (
        *("light_diffuse", "light_dir", "light_pos", "light_castshadow"),
        *("geom_rgba", "geom_friction", "body_mass", "body_inertia", "geom_matid"),
        *("cam_pos", "cam_quat", "cam_fovy", "actuator_gainprm", "actuator_biasprm", "dof_damping"),
        *("geom_size", "geom_pos", "geom_aabb", "geom_rbound", "bvh_aabb"),
    )
    servos: Servos
    scales: dict[str, float]  # of the loose objects that have changed size

    dressed: bool  # whether the table has a pattern

    def __init__(self, model: mujoco.MjModel, spread: Randomization, desk: Desk, cameras: Sequence[str]) -> None:
        self._model = model
        self._spread = spread
        self._desk = desk
        self._cameras = cameras
        self.dressed = False
        self._nominal = {name: getattr(model, name).copy() for name in self._FIELDS}
        self._loose = model.jnt_bodyid[model.jnt_type == mujoco.mjtJoint.mjJNT_FREE]
        self._tints: dict[str, tuple[np.ndarray, float]] = {}

    def apply(self, data: mujoco.MjData, rng: np.random.Generator) -> None:
        """Sample new values. This overwrites `data`, so reset it afterwards."""
        model = self._model
        spread = self._spread
        desk = self._desk
        self.servos = Servos(np.radians(desk.joint_offsets), desk.delay, backlash=np.radians(desk.backlash))
        self.scales = {}
        self.dressed = False
        if not any(astuple(spread)):
            return
        for name, values in self._nominal.items():
            getattr(model, name)[:] = values
        self._vary_materials(rng)
        # Each of these has a generator of its own, so that turning one off leaves the others as they were.
        kinds = [self._move_cameras, self._dress, self._distract, self._sample_tints, self._resize, self._vary_servos]
        kinds.append(self._cast_shadows)
        for vary, own in zip(kinds, rng.spawn(len(kinds)), strict=True):
            vary(own)
        mujoco.mj_setConst(model, data)

    def recolor(self, camera: str, image: np.ndarray) -> np.ndarray:
        if not self._spread.image_color:
            return image
        matrix, shift = self._tints[camera]
        return (image.astype(np.float32) @ matrix + shift).clip(0, 255).astype(np.uint8)

    def _vary_materials(self, rng: np.random.Generator) -> None:
        model = self._model
        spread = self._spread
        model.light_diffuse *= 1 + spread.lighting * rng.uniform(-1, 1)
        model.light_dir[:, :2] += spread.lighting * rng.uniform(-1, 1, 2)
        # Parts of one colour keep one colour.
        palette, index = np.unique(model.geom_rgba[:, :3], axis=0, return_inverse=True)
        model.geom_rgba[:, :3] = np.clip(palette * (1 + spread.colors * rng.uniform(-1, 1, palette.shape)), 0, 1)[index]
        # A contact takes the larger friction of its two geoms, so all of them have to change.
        model.geom_friction[:, 0] *= 1 + spread.friction * rng.uniform(-1, 1)
        for body in self._loose:
            factor = 1 + spread.mass * rng.uniform(-1, 1)
            parts = model.body_rootid == body
            model.body_mass[parts] *= factor
            model.body_inertia[parts] *= factor

    def _cast_shadows(self, rng: np.random.Generator) -> None:
        if rng.uniform() < self._spread.shadows:
            lamp = self._model.light("lamp")
            lamp.castshadow = True
            slant = np.append(rng.uniform(-_SLANT, _SLANT, 2), -1)
            lamp.dir = slant / np.linalg.norm(slant)
            lamp.pos = np.append(MIDDLE, 0) - _LAMP_DISTANCE * lamp.dir

    def _move_cameras(self, rng: np.random.Generator) -> None:
        spread = self._spread
        for camera in map(self._model.camera, self._cameras):
            reach = spread.wrist_camera_position if camera.bodyid[0] else spread.camera_position
            camera.pos += reach * rng.uniform(-1, 1, 3)
            camera.fovy = np.clip(camera.fovy + spread.camera_fovy * rng.uniform(-1, 1), 1, 170)
            mujoco.mju_quatIntegrate(camera.quat, np.radians(spread.camera_angle) * rng.uniform(-1, 1, 3), 1)

    def _dress(self, rng: np.random.Generator) -> None:
        for name in SURFACES:
            if rng.uniform() < self._spread.textures:
                surface = self._model.geom(name)
                shade = rng.uniform(0.4, 1) * rng.uniform(0.6, 1, 3)
                surface.matid = self._model.material(f"pattern_{rng.integers(_PATTERNS)}").id
                surface.rgba = (*shade, 1)
                self.dressed |= name == CLOTH

    def _distract(self, rng: np.random.Generator) -> None:
        if most := self._spread.distractors:
            names = [f"desk/distractor_{number}" for number in range(most)]
            scatter(self._model, names, int(rng.integers(most + 1)), rng, self._desk.workspace)

    def _sample_tints(self, rng: np.random.Generator) -> None:
        for camera in self._cameras:
            brightness, contrast, saturation = 1 + self._spread.image_color * rng.uniform(-1, 1, 3)
            balance = 1 + self._spread.image_color / 3 * rng.uniform(-1, 1, 3)
            matrix = (saturation * np.eye(3) + (1 - saturation) / 3) * balance * brightness * contrast
            self._tints[camera] = matrix.astype(np.float32), float(128 * (1 - contrast))

    def _resize(self, rng: np.random.Generator) -> None:
        """A mesh, or an object of several bodies, keeps its size."""
        model = self._model
        for body in self._loose if self._spread.object_size else ():
            scale = 1 + self._spread.object_size * rng.uniform(-1, 1)
            geoms = model.geom_bodyid == body
            if (model.body_rootid == body).sum() == 1 and (model.geom_type[geoms] != mujoco.mjtGeom.mjGEOM_MESH).all():
                for values in (model.geom_size, model.geom_pos, model.geom_aabb, model.geom_rbound):
                    values[geoms] *= scale
                model.bvh_aabb[model.body_bvhadr[body] :][: model.body_bvhnum[body]] *= scale
                self.scales[model.body(body).name] = scale

    def _vary_servos(self, rng: np.random.Generator) -> None:
        model = self._model
        spread = self._spread
        servos = self.servos
        stiffness, damping = 1 + spread.servo_gains * rng.uniform(-1, 1, (2, len(JOINTS)))
        model.actuator_gainprm[:, 0] *= stiffness
        model.actuator_biasprm[:, 1] *= stiffness
        model.actuator_biasprm[:, 2] *= damping
        model.dof_damping[: len(JOINTS)] *= damping
        servos.offsets += np.radians(spread.joint_offsets) * rng.uniform(-1, 1, len(JOINTS))
        servos.delay += int(rng.uniform(0, spread.delay + 1))
        servos.noise = np.radians(spread.joint_noise)
        servos.rng = rng
