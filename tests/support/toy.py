"""A toy env, and a reward model for it. Env workers import this, so it avoids torch."""

import os
import random
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

INSTRUCTIONS = ("Go.", "Pick up the cube.", "Put the red cube in the bowl, s'il vous plaît.")


class Toy(gymnasium.Env):
    """A point that has to drift past a line. An untrained policy gets there about half the time.

    `fault` strikes in step 3: of every `every`-th seed or, given the path `once`, only until that file exists.
    """

    metadata = {"render_modes": [], "render_fps": 10}  # noqa: RUF012

    def __init__(
        self, cameras=("top",), size=64, sizes=(3, 2), success_key="is_success", fault=None, every=1, once=None
    ):
        self._cameras, self._size, self._key = cameras, size, success_key
        self._fault, self._every, self._once = fault, every, once
        self._state = np.zeros(sizes[0], np.float32)
        self.action_space = spaces.Box(-3, 3, (sizes[1],))
        image = spaces.Box(0, 255, (size, size, 3), np.uint8)
        self.observation_space = spaces.Dict(
            pixels=spaces.Dict(dict.fromkeys(cameras, image)), agent_pos=spaces.Box(-99, 99, (sizes[0],))
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._seed, self._steps = seed, 0
        self._state[:] = self.np_random.uniform(-1, 1, len(self._state))
        self.task_description = INSTRUCTIONS[seed % 3]
        return self._observe(), {}

    def step(self, action):
        self._steps += 1
        self._state[:2] += 0.3 * action[:2]
        success, reward = bool(self._state[0] > 1), 0.5
        if self._strikes():
            if self._fault == "raise":
                raise KeyError("the toy broke")
            if self._fault == "die":
                os._exit(7)
            if self._fault == "hang":
                time.sleep(600)
            if self._fault == "nan_state":
                self._state[2] = np.nan
            if self._fault == "nan_reward":
                reward = np.nan
        return self._observe(), reward, False, False, {self._key: success}

    def _strikes(self):
        if not self._fault or self._steps != 3 or self._seed % self._every:
            return False
        try:
            return self._once is None or not Path(self._once).touch(exist_ok=False)
        except FileExistsError:
            return False

    def _observe(self):
        shade = int(np.clip(128 + 40 * self._state[0], 0, 255))
        images = {
            name: np.full((self._size, self._size, 3), shade >> n, np.uint8) for n, name in enumerate(self._cameras)
        }
        return {"pixels": images, "agent_pos": self._state.copy()}


gymnasium.register("Toy-v0", Toy, max_episode_steps=10, disable_env_checker=True)


def toy(**options):
    return lambda: gymnasium.make("support.toy:Toy-v0", **options)


class Brightness:
    """A user's reward model. The toy's picture gets brighter as the point moves on; at its line it is 168."""

    def __init__(self, line=168, log=None):
        self._line, self._log = line, log

    def score(self, frames, instruction):
        if self._log:
            with open(f"{self._log}.{os.environ.get('RANK', 0)}", "a") as file:
                print(instruction, file=file)
        if os.environ.get("BRIGHTNESS_FAILS_ON") == instruction:
            raise KeyboardInterrupt
        shade = next(iter(frames.values())).mean((1, 2, 3))
        return {"success": shade > self._line, "progress": shade / 255}


class Darkness:
    """A reward model that wants the opposite of the toy's goal."""

    def score(self, frames, instruction):
        return {"success": frames["top"].mean((1, 2, 3)) < 100}


class Open(Toy):
    """The toy, with its simulator state on offer."""

    def privileged_state(self):
        return self._state


gymnasium.register("Open-v0", Open, max_episode_steps=10, disable_env_checker=True)


class NearAndFar(Open):
    """Two tasks. One seed in four begins seven times as far from the line."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.task = "near" if seed % 4 else "far"
        self._state[0] = -0.5 if seed % 4 else -10
        return self._observe(), {}


gymnasium.register("NearAndFar-v0", NearAndFar, max_episode_steps=40, disable_env_checker=True)


class Compass(Open):
    """A suite. The point has to cross the line on the side that the instruction names, and `built` counts changes."""

    task_count = 3
    task_names = ("east", "west", "north")
    built = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        Compass.built += getattr(self, "task", None) != self.task_names[seed % 3]
        self.task = self.task_names[seed % 3]
        self.task_description = INSTRUCTIONS[seed % 3]
        return self._observe(), {}

    def step(self, action):
        observation, reward, *ends, _ = super().step(action)
        x, y, _ = self._state
        return observation, reward, *ends, {"is_success": bool({"east": x, "west": -x, "north": y}[self.task] > 1)}


gymnasium.register("Compass-v0", Compass, max_episode_steps=10, disable_env_checker=True)


class Gusty(Toy):
    """It is blown about by numpy's and Python's global generators."""

    def step(self, action):
        return super().step(action + np.random.normal(0, 1, 2) + random.gauss(0, 1))


def creeping(env, observation):
    """An expert that needs several chunks, and whose second action tells how far it has come."""
    return [0.6, 2.5 * np.sin(5 * observation["agent_pos"][0])]


def steady(env, observation):
    """A user's scripted expert."""
    return [1.5, -2.5]
