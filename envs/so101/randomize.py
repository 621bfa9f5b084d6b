"""Per-episode variation of the scene's look and physics."""

from dataclasses import astuple, dataclass

import mujoco
import numpy as np


@dataclass(frozen=True)
class Randomization:
    """How far each quantity may stray, either way, as a share of its value. All are off by default."""

    lighting: float = 0.0
    colors: float = 0.0
    mass: float = 0.0
    friction: float = 0.0

    def __post_init__(self) -> None:
        if not all(0 <= spread < 1 for spread in astuple(self)):
            raise ValueError(f"Each randomize setting is a share from 0 up to, but not including, 1; got {self}.")


class Randomizer:
    """Redraws a model's values around those it had when this was made."""

    _FIELDS = ("light_diffuse", "light_dir", "geom_rgba", "geom_friction", "body_mass", "body_inertia")

    def __init__(self, model: mujoco.MjModel, spread: Randomization) -> None:
        self._model, self._spread = model, spread
        self._nominal = {name: getattr(model, name).copy() for name in self._FIELDS}

    def apply(self, data: mujoco.MjData, rng: np.random.Generator) -> None:
        """Draw new values. This overwrites `data`, so reset it afterwards."""
        model, spread = self._model, self._spread
        if not any(astuple(spread)):
            return
        for name, values in self._nominal.items():
            getattr(model, name)[:] = values
        model.light_diffuse *= 1 + spread.lighting * rng.uniform(-1, 1)
        model.light_dir[:, :2] += spread.lighting * rng.uniform(-1, 1, 2)
        # Parts of one colour keep one colour.
        palette, index = np.unique(model.geom_rgba[:, :3], axis=0, return_inverse=True)
        model.geom_rgba[:, :3] = np.clip(palette * (1 + spread.colors * rng.uniform(-1, 1, palette.shape)), 0, 1)[index]
        # A contact takes the larger friction of its two geoms, so all of them have to change.
        model.geom_friction[:, 0] *= 1 + spread.friction * rng.uniform(-1, 1)
        for body in model.jnt_bodyid[model.jnt_type == mujoco.mjtJoint.mjJNT_FREE]:
            factor = 1 + spread.mass * rng.uniform(-1, 1)
            model.body_mass[body] *= factor
            model.body_inertia[body] *= factor
        mujoco.mj_setConst(model, data)
