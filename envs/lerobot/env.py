"""Whatever lerobot's `make_env` builds, as one Gymnasium env whose seed also picks the task."""

import contextlib
import importlib
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from flowrl.base.errors import require
from flowrl.envs.foreign.base import ForeignEnv, space_of
from flowrl.envs.foreign.cameras import Painter, install_switch
from flowrl.envs.foreign.keys import named_parts
from flowrl.envs.suite import Suite
from flowrl.simulation.gl import NoOpenGLError, choose_backend, claim_context
from flowrl.simulation.wrappers import passes_observations

_IMAGE = "observation.image"
_IMAGES = "observation.images."
_STATE = "observation.state"
_SUITE_STATE_SIZE = 1024
_MOST_PARKED = 5  # simulators, besides the present one
_OF_A_TASK = ("_env", "_spy", "simulator", "_paint", "_switch", "_max_episode_steps")


class _Spy(gymnasium.Wrapper):
    """Keeps what the simulator itself last returned."""

    observation: Any
    info: dict[str, Any]

    def reset(self, **options: Any) -> Any:
        self.observation, self.info = self.env.reset(**options)
        return self.observation, self.info

    def step(self, action: np.ndarray) -> Any:
        self.observation, *outcome, self.info = self.env.step(action)
        return self.observation, *outcome, self.info

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)  # lerobot reads the instruction from the outermost layer


class LeRobotSuite(ForeignEnv, Suite):
    """`LeRobotConfig` explains the arguments, and calls `kind` its type. Only a few tasks' simulators are kept."""

    renders_in_step = True

    def __init__(
        self,
        kind: str,
        options: Mapping[str, Any] | None = None,
        package: str | None = None,
        max_steps: int | None = None,
        privileged: Sequence[str] | None = None,
        look: str = "stock",
        image_size: int | Sequence[int] | None = None,
        instruction: str | None = None,
    ) -> None:
        super().__init__(privileged, look, image_size)
        with contextlib.suppress(NoOpenGLError):  # the env may not need it
            choose_backend()
        import draccus
        from lerobot.envs import EnvConfig, make_env

        for module in filter(None, ("flowrl.envs.lerobot_configs", package)):
            importlib.import_module(module)
        config = draccus.decode(EnvConfig, {"type": kind, **(options or {})})
        if getattr(config, "init_states", False):
            # LIBERO's stored initial states ignore the seed, and are the benchmark's test set. Without them, a seed
            # gives a start of its own.
            config.init_states = False
        self._spy: _Spy | None = None
        self._pre, self._post = config.get_env_processors()
        suites = make_env(config, n_envs=1)
        self._tasks = [(suite, number) for suite, tasks in suites.items() for number in tasks]
        self._config = config
        self._current = self._tasks[0]
        self._parked: dict[tuple[str, int], dict[str, Any]] = {}
        self._has_changed = False
        self._max_steps = max_steps
        self._env, *others = (env for tasks in suites.values() for env in tasks.values())
        for env in others:
            env.close()
        self.name_tasks([f"{suite}/{number}" for suite, number in self._tasks])
        self._instruction = instruction
        self._reach_in()
        self.observation_space = space_of(self.reset(seed=0)[0])
        # lerobot's own space is unbounded. Its postprocessor may change the units, and then the bounds are unknown.
        bounded = self._spy is not None and not self._post.steps
        self.action_space = self._spy.action_space if self._spy and bounded else self._env.single_action_space
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": self._env.metadata.get("render_fps", config.fps)}

    def _reach_in(self) -> None:
        """lerobot hides the simulator's bounds, info and state, and has it render at every step."""
        (limit,) = self._env.call("_max_episode_steps")  # which also builds it
        self._max_episode_steps = min(limit, self._max_steps or limit)
        (self.simulator,) = self._env._envs
        self._paint: Painter | None = None
        self._switch = None
        if isinstance(self.simulator, gymnasium.Env):  # and not a batch on a GPU
            self._spy = self._env._envs[0] = _Spy(self.simulator)
            if build_now := self.hook("_ensure_env"):
                build_now()
            self._paint = self._painter() if self._size else None
            if self._paint or passes_observations(self.simulator):
                self._switch = install_switch(self.simulator, self._paint)
        require(
            self._switch or not self._size,
            "flowrl cannot render in this simulator's place. Remove env.look and env.image_size, and give the size in "
            "env.options, if it takes one.",
        )

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[dict, dict]:
        wanted = self._tasks[self.choose_task(seed)]
        if wanted != self._current:
            self._change_task(wanted)
        claim_context(self._spy)
        self._let_render(self.render_on_reset)
        observation, _ = self._env.reset(seed=[seed])
        self.task_description = self._instruction or self._env.call("task_description")[0]
        return self._observation(observation), {}

    def _change_task(self, wanted: tuple[str, int]) -> None:
        """The first change is that of a slot to its own task. An env that changes again is going round them."""
        from lerobot.envs import make_task_env

        if self._has_changed and len(self._parked) < _MOST_PARKED:
            self._parked[self._current] = {name: getattr(self, name) for name in _OF_A_TASK}
        else:
            self._close_the_present()
        self._has_changed = True
        self._current = wanted
        if wanted in self._parked:
            vars(self).update(self._parked.pop(wanted))
        else:
            self._env = make_task_env(self._config, *wanted)
            self._reach_in()

    def step(self, action: np.ndarray) -> tuple[dict, float, bool, bool, dict]:
        command = action[None]
        if self._post.steps:
            import torch

            command = self._post({"action": torch.from_numpy(command)})["action"].numpy()
        claim_context(self._spy)
        self._let_render(self.render_on_step)
        observation, reward, terminated, truncated, info = self._env.step(command)
        outcome = self._spy.info if self._spy else {"is_success": info["is_success"][0]}
        return self._observation(observation), float(reward[0]), bool(terminated[0]), bool(truncated[0]), outcome

    def coast(self, action: np.ndarray) -> bool:
        """Move on without rendering, if the simulator allows it. Meta-World spends most of a step on its reward."""
        if self._config.type != "metaworld":
            return False
        arm = self.simulator._env  # type: ignore[attr-defined]
        arm.set_xyz_action(action[:3])
        arm.do_simulation([action[-1], -action[-1]], arm.frame_skip)
        arm.curr_path_length += 1
        return True

    def privileged_state(self) -> np.ndarray:
        state = super().privileged_state()
        if self.task_count == 1 or not len(state):
            return state
        remedy = "Name the parts that matter in env.privileged, or train on one task."
        return self.padded(state, _SUITE_STATE_SIZE, remedy)

    def render(self) -> Any:
        if self._paint is None:
            return self._env.render()[0]  # the last observation's
        self._let_render(True)
        with self._paint.filming():
            picture = self.simulator.render()
        self.simulator.render()  # or the switch would repeat the larger one
        return picture

    def close(self) -> None:
        self._close_the_present()
        while self._parked:
            vars(self).update(self._parked.popitem()[1])
            self._close_the_present()

    def _close_the_present(self) -> None:
        claim_context(self._spy)
        self._spy = None
        self._env.close()

    def _observation(self, batch: dict[str, np.ndarray]) -> dict[str, Any]:
        self.raw_observation = self._spy.observation if self._spy else {}
        self.parts = named_parts(self.raw_observation, self._spy.info if self._spy else {})
        if self._pre.steps or not self._env.metadata.get("canonical_observations"):
            batch = self._processed(batch)
        cameras = {key.removeprefix(_IMAGES): value[0] for key, value in batch.items() if key.startswith(_IMAGES)}
        observation = {"pixels": batch[_IMAGE][0] if _IMAGE in batch else cameras}
        return observation | ({"agent_pos": batch[_STATE][0]} if _STATE in batch else {})

    def _processed(self, batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Through the env's own preprocessor, which works on float tensors, and back to arrays."""
        import torch
        from lerobot.envs import preprocess_observation

        if self._env.metadata.get("canonical_observations"):
            tensors = {key: torch.from_numpy(value) for key, value in batch.items()}
            tensors = {key: t.permute(0, 3, 1, 2) / 255 if key.startswith(_IMAGE) else t for key, t in tensors.items()}
        else:
            tensors = preprocess_observation(batch)
        return {
            key: ((t * 255).round().byte().permute(0, 2, 3, 1) if key.startswith(_IMAGE) else t).cpu().numpy()
            for key, t in self._pre(tensors).items()
            if key.startswith((_IMAGE, _STATE))
        }
