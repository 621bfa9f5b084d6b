"""Any Gymnasium env, made to observe the way lerobot expects."""

import contextlib
import importlib
from collections.abc import Mapping, Sequence
from typing import Any, cast

import gymnasium
import numpy as np

from flowrl.base.errors import FlowRLError, require
from flowrl.envs.foreign.base import MUJOCO, ForeignEnv, space_of
from flowrl.envs.foreign.cameras import install_switch
from flowrl.envs.foreign.keys import INFO, find, joined, named_parts
from flowrl.simulation.gl import NoOpenGLError, choose_backend, claim_context
from flowrl.simulation.values import SUCCESS_KEYS, as_array, as_flag, as_image, as_number, success_in
from flowrl.simulation.wrappers import SuccessAtEnd, passes_observations

RENDER = "render"
TERMINATED = "terminated"
_PAINTED = f"{MUJOCO}/"


class MappedEnv(ForeignEnv):
    """`GymConfig` explains the arguments. The package before a slash in `gym_id` is imported if the id is unknown."""

    def __init__(
        self,
        gym_id: str,
        kwargs: Mapping[str, Any] | None = None,
        cameras: Mapping[str, str] | None = None,
        state: Sequence[str] = ("agent_pos",),
        success: str = "is_success",
        instruction: str | None = None,
        max_steps: int | None = None,
        success_at_end: bool = False,
        privileged: Sequence[str] | None = None,
        look: str = "stock",
        image_size: int | Sequence[int] | None = None,
    ) -> None:
        super().__init__(privileged, look, image_size)
        with contextlib.suppress(NoOpenGLError):  # the env may not need it
            choose_backend()
        if gym_id not in gymnasium.registry and "/" in gym_id and ":" not in gym_id:
            with contextlib.suppress(ModuleNotFoundError):  # `make` says what is missing
                importlib.import_module(gym_id.split("/")[0])
        self._cameras = dict(cameras or {})
        self._state = state
        self._instruction = instruction
        drawn: dict[str, Any] = {"render_mode": "rgb_array"} if RENDER in self._cameras.values() else {}
        self._env = self.simulator = gymnasium.make(
            gym_id, max_episode_steps=max_steps, disable_env_checker=True, **drawn | dict(kwargs or {})
        )
        self._take_over_rendering()
        self._env = _NamedSuccess(self._env, success) if success != "is_success" else self._env
        self._env = SuccessAtEnd(self._env) if success_at_end else self._env
        self._max_episode_steps = self.hook("_max_episode_steps")
        if potential := self.hook("potential"):
            self.potential = potential
        if self.hook("task_count") and (names := self.hook("task_names")):  # then it is a suite
            self.task_names = list(names)
            self.task_count = len(names)
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": self._env.metadata.get("render_fps", 30)}
        self.action_space = self._env.action_space
        self._pixels: Any = None
        self.observation_space = space_of(self.reset(seed=0)[0])

    def _take_over_rendering(self) -> None:
        sources = set(self._cameras.values()) or {"pixels"}
        painted = {key for key in sources if key.startswith(_PAINTED)}
        self._paint = self._painter() if painted or self._size else None
        self._own_images = bool(sources - painted - {RENDER})  # which the env renders while it steps
        self._lazy = cast(Any, self._env.unwrapped) if self.hook("observe") and self.hook("render_on_step") else None
        if self._paint and sources != painted:
            self._switch = install_switch(self._env, self._paint)
            require(self._switch, "env.look and env.image_size need to know the camera. Name it as mujoco/NAME.")
        elif not passes_observations(self._env):
            self._lazy = None
        elif self._own_images and not self._lazy:
            self._switch = install_switch(self._env)

    @property
    def renders_in_step(self) -> bool:
        return self._own_images and not self._lazy

    @property
    def task_description(self) -> str:
        return self._instruction or self.hook("task_description") or ""

    @property
    def task(self) -> str:
        return name if isinstance(name := self.hook("task"), str) else ""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self._prepare("render_on_reset")
        self.raw_observation, info = self._env.reset(seed=seed, options=options)
        self.parts = named_parts(self.raw_observation, info)
        return self._observation(self.render_on_reset), info

    def step(self, action: np.ndarray) -> tuple[dict, Any, bool, bool, dict]:
        self._prepare("render_on_step")
        self.raw_observation, reward, terminated, truncated, info = self._env.step(np.array(action))  # it may edit it
        self.parts = named_parts(self.raw_observation, info)
        if (success := success_in(info)) is not None:
            info = info | {"is_success": success}
        outcome = as_number(reward, "reward"), as_flag(terminated, "terminated"), as_flag(truncated, "truncated")
        return self._observation(self.render_on_step), *outcome, info

    def _prepare(self, flag: str) -> None:
        claim_context(self._env)
        self._let_render(getattr(self, flag) and self._own_images)
        if hasattr(self._lazy, flag):
            setattr(self._lazy, flag, getattr(self, flag) and self._own_images)

    def observe(self) -> dict[str, Any]:
        if self._lazy and self._own_images:
            self.parts = named_parts(self._lazy.observe(), self.parts[INFO])
        return self._observation(render=True)

    def _observation(self, render: bool) -> dict[str, Any]:
        if render:
            images = {name: self._image(key) for name, key in self._cameras.items()} or self._image("pixels")
            several = isinstance(images, Mapping)
            self._pixels = (
                {name: as_image(images[name], name) for name in images} if several else as_image(images, "pixels")
            )
        return {"pixels": self._pixels, "agent_pos": joined(self.parts, self._state, "env.state")}

    def _image(self, key: str) -> Any:
        if self._paint and key.startswith(_PAINTED):
            return self._paint(key.removeprefix(_PAINTED))
        if key != RENDER:
            return find(self.parts, key, "env.cameras")
        claim_context(self._env)
        self._let_render(True)
        return self._env.render()

    def render(self) -> Any:
        if self._paint and not self._own_images:
            with self._paint.filming():
                return self._image(next(iter(self._cameras.values())))
        pixels = self.observe()["pixels"]
        return next(iter(pixels.values())) if isinstance(pixels, Mapping) else pixels

    def close(self) -> None:
        claim_context(self._env)
        self._env.close()


class _NamedSuccess(gymnasium.Wrapper):
    """Takes success from the key that the user named, and from no other."""

    def __init__(self, env: gymnasium.Env, key: str) -> None:
        super().__init__(env)
        self._key = key
        self._keys_seen: set[str] = set()

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._keys_seen.update(map(str, info))
        named = {TERMINATED: terminated} | info
        if self._key not in self._keys_seen | {TERMINATED} and (
            np.any(as_array(terminated)) or np.any(as_array(truncated))
        ):
            raise FlowRLError(
                f"env.success={self._key}, but in a whole episode the env's info had only {sorted(self._keys_seen)}. "
                "Name one of those, or make the env report the key when it fails too."
            )
        others = {key: value for key, value in info.items() if key not in SUCCESS_KEYS}
        return (
            observation,
            reward,
            terminated,
            truncated,
            others | ({"is_success": named[self._key]} if self._key in named else {}),
        )
