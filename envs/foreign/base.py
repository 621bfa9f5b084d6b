"""What flowrl adds to any simulator that knows nothing of it: its state for the coach, and control of its rendering."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from flowrl.base.errors import require, require_choice
from flowrl.envs.foreign.cameras import LEAN_SIDE, Painter, Switch, size_for
from flowrl.envs.foreign.keys import joined
from flowrl.envs.foreign.settings import LOOKS
from flowrl.simulation.physics import Physics, find_mujoco
from flowrl.simulation.values import as_array
from flowrl.simulation.wrappers import inner_envs

MUJOCO = "mujoco"
_ENV_STATE = "environment_state"  # lerobot's name for it


class ForeignEnv(gymnasium.Env):
    """`ForeignConfig` explains the arguments. Among the `privileged` keys, ``mujoco`` stands for `Physics.state`."""

    simulator: gymnasium.Env
    """The env as its makers wrote it."""
    raw_observation: Any
    """What that last returned."""
    parts: dict[str, Any]
    """The same with its info, by name."""

    def __init__(self, privileged: Sequence[str] | None, look: str, image_size: int | Sequence[int] | None) -> None:
        require_choice("env.look", look, LOOKS)
        self._privileged = privileged
        self._look = look
        self._size = size_for(look, image_size)
        self._switch: Switch | None = None
        self._physics: functools._lru_cache_wrapper[Physics] = functools.lru_cache(1)(Physics)
        self.render_mode = "rgb_array"
        self.render_on_step = True
        self.render_on_reset = True

    def hook(self, name: str) -> Any:
        """The simulator's attribute of this name, if it has one."""
        found = (getattr(env, name, None) for env in inner_envs(self.simulator))
        return next((attribute for attribute in found if attribute is not None), None)

    def physics(self) -> Physics | None:
        found = find_mujoco(self.simulator)  # some simulators build a new one for each episode
        return found and self._physics(*found)

    def privileged_state(self) -> np.ndarray:
        keys = self._privileged
        if keys is None and (own := self.hook("privileged_state")):
            return as_array(own()).astype(np.float32).ravel()
        physics = self.physics()
        if keys is None:
            keys = [MUJOCO] if physics else []
            if _ENV_STATE in self.parts:
                keys.append(_ENV_STATE)
        require(
            physics or MUJOCO not in keys, "env.privileged names mujoco, but no MuJoCo model was found in this env."
        )
        parts = self.parts | ({MUJOCO: physics.state()} if physics and MUJOCO in keys else {})
        return joined(parts, keys, "env.privileged") if keys else np.empty(0, np.float32)

    def _painter(self) -> Painter:
        physics = self.physics()
        require(physics, "flowrl's renderer needs a MuJoCo env, and this is none. Remove env.look and env.image_size.")
        assert physics
        return Painter(physics, self._look, self._size or (LEAN_SIDE, LEAN_SIDE))

    def _let_render(self, on: bool) -> None:
        if self._switch:
            self._switch.on = on


def space_of(sample: Any) -> spaces.Space:
    if isinstance(sample, Mapping):
        return spaces.Dict({key: space_of(value) for key, value in sample.items()})
    if sample.dtype == np.uint8:
        return spaces.Box(0, 255, sample.shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, sample.shape, np.float32)
