"""Saves and restores a Gymnasium env that runs on MuJoCo.

Envs keep state in Python too, and nobody can know all of it. So this saves what is usual, and `Simulator` tries whether
that is enough.
"""

import copy
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from flowrl.simulation.physics import find_mujoco
from flowrl.simulation.wrappers import inner_envs

_MODEL_PARTS = ("body_", "jnt_", "dof_", "geom_", "site_", "eq_", "actuator_")  # which a reset may move or randomise
_LARGEST_ARRAY = 1024  # elements; a larger one is an image


@dataclass(frozen=True)
class EnvState:
    model: dict[str, np.ndarray]
    physics: np.ndarray
    attributes: list[dict[str, Any]]  # of the env, and of each that it wraps


def runs_on_mujoco(env: gymnasium.Env) -> bool:
    return any(map(find_mujoco, _layers(env)))


def model_values(env: gymnasium.Env) -> dict[str, np.ndarray]:
    """They hold for a whole episode, so its snapshots can share them."""
    model, _ = _mujoco_of(env)
    values = {name: getattr(model, name) for name in dir(model) if name.startswith(_MODEL_PARTS)}
    return {name: array.copy() for name, array in values.items() if getattr(array, "dtype", None) == np.float64}


def save(env: gymnasium.Env, model_values: dict[str, np.ndarray]) -> EnvState:
    import mujoco

    model, data = _mujoco_of(env)
    physics = np.empty(mujoco.mj_stateSize(model, mujoco.mjtState.mjSTATE_INTEGRATION))
    mujoco.mj_getState(model, data, physics, mujoco.mjtState.mjSTATE_INTEGRATION)
    attributes = [
        {name: copy.copy(value) for name, value in vars(layer).items() if _is_plain(value)} for layer in _layers(env)
    ]
    return EnvState(model_values, physics, attributes)


def restore(env: gymnasium.Env, state: EnvState) -> None:
    import mujoco

    model, data = _mujoco_of(env)
    for name, values in state.model.items():
        getattr(model, name)[:] = values
    mujoco.mj_setState(model, data, state.physics, mujoco.mjtState.mjSTATE_INTEGRATION)
    mujoco.mj_forward(model, data)
    for layer, attributes in zip(_layers(env), state.attributes, strict=True):
        vars(layer).update({name: copy.copy(value) for name, value in attributes.items()})


def _layers(env: gymnasium.Env) -> list[Any]:
    return list(dict.fromkeys([*inner_envs(env), *inner_envs(getattr(env.unwrapped, "simulator", None))]))


def _mujoco_of(env: gymnasium.Env) -> tuple[Any, Any]:
    return next(filter(None, map(find_mujoco, _layers(env))))


def _is_plain(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.size <= _LARGEST_ARRAY and not _is_live(value)
    return value is None or isinstance(value, int | float | str | np.generic)


def _is_live(array: np.ndarray) -> bool:
    """Whether it is a view of MuJoCo's memory, which has to stay one."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array.base is not None
