"""One env, driven a chunk at a time. This runs in the workers, so it must not import torch."""

import math
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np

from flowrl.base.errors import require
from flowrl.simulation import snapshots
from flowrl.simulation.contract import FILM_FPS, Command, EnvFactory, Report, Reset, Snapshot
from flowrl.simulation.generators import GlobalGenerators
from flowrl.simulation.gl import claim_context
from flowrl.simulation.values import as_array, as_flag, as_image, as_number, success_in
from flowrl.simulation.wrappers import passes_observations

_MAX_FILM_FRAMES = 200  # a longer episode's video runs faster
_MAX_FILM_SIDE = 400
_TRIAL_STEPS = 4


class Simulator:
    """Takes an env that observes like lerobot's: ``pixels``, ``agent_pos``, ``info["is_success"]``.

    It uses these too where the env has them: ``task_description``, ``task``, ``privileged_state()``, ``potential()``,
    and ``render_on_step``, which lets it render only when the policy is queried: by ``observe()`` or, in an env that
    has ``renders_in_step``, during a chunk's last step.
    """

    def __init__(self, make_env: EnvFactory) -> None:
        self.env = make_env()
        self._inner = cast(Any, self.env.unwrapped)
        self.lazy = hasattr(self._inner, "render_on_step") and passes_observations(self.env)
        self.renders_in_step = self.lazy and getattr(self._inner, "renders_in_step", False)
        self.let_render(False)
        self.fps = self.env.metadata.get("render_fps") or 30
        self.max_steps = self._limit = 0
        self._generators = GlobalGenerators(0)
        self._model_values: dict[str, np.ndarray] = {}
        self._begin(Reset(0))

    def _begin(self, episode: Reset) -> None:
        self._episode = episode
        self._step = self._steps_held = 0
        self._succeeded = self._done = False

    def execute(self, command: Command, buffers: Mapping[str, np.ndarray]) -> Report:
        """Carry out a command and, if the images are needed, write what the cameras see into `buffers`."""
        if isinstance(command, Reset) and command.snapshot:
            return self._restore(command, command.snapshot)
        if isinstance(command, Reset):
            self._generators = GlobalGenerators(command.seed)
        with self._generators:
            report = self._execute(command, buffers)
        if self._episode.saves and not report.done:
            if isinstance(command, Reset):
                self._model_values = snapshots.model_values(self.env)
            state = snapshots.save(self.env, self._model_values)
            report.snapshot = Snapshot(self._step, (state, replace(report, steps=0, reward=0.0)))
        return report

    def _restore(self, command: Reset, snapshot: Snapshot) -> Report:
        """This takes the place of a reset, which in many simulators costs as much as an episode."""
        state, report = snapshot.state
        self._generators = GlobalGenerators(command.seed)
        if not self.max_steps or self._task != report.task:
            self.reset(command)
        self._begin(command)
        snapshots.restore(self.env, state)
        self._model_values = state.model
        self._step = snapshot.step
        self._limit = report.time_limit
        return replace(report, physics_seconds=0.0, render_seconds=0.0, snapshot=snapshot)

    def restores_exactly(self, seed: int) -> bool:
        """Whether an episode, restored after another one, goes on to the last bit as it did. Reset afterwards."""
        if not snapshots.runs_on_mujoco(self.env):
            return False
        space: Any = self.env.action_space
        middle = np.nan_to_num((space.low + space.high) / 2, posinf=0, neginf=0)
        reach = np.minimum(space.high - space.low, 2) / 2
        chunks = (middle + reach * np.random.default_rng(0).uniform(-1, 1, (3, _TRIAL_STEPS, 1))).astype(np.float32)

        def outcome() -> list[object]:
            report = self.execute(chunks[1], {})
            return [report.steps, report.reward, report.done, *report.state, *report.privileged]

        self.execute(Reset(seed, blind=True, saves=True), {})
        if not (snapshot := self.execute(chunks[0], {}).snapshot):
            return False
        expected = outcome()
        self.execute(Reset(seed + self.attribute("task_count", 1), blind=True), {})
        self.execute(chunks[2], {})
        self.execute(Reset(seed, blind=True, snapshot=snapshot), {})
        return outcome() == expected

    def _execute(self, command: Command, buffers: Mapping[str, np.ndarray]) -> Report:
        report = Report()
        began = time.perf_counter()
        claim_context(self.env)
        try:
            if isinstance(command, Reset):
                observation = self.reset(command)
                self._film(report, observation)
            else:
                observation = self._play(command, report)
                report.physics_seconds = time.perf_counter() - began
            if not self._done or self._episode.observes_the_end:
                if self.lazy and not (self.renders_in_step or isinstance(command, Reset) or self._episode.blind):
                    observation = self._inner.observe()
                self._observe(observation, report, buffers)
            if not np.isfinite([report.reward, report.potential, *report.state, *report.privileged]).all():
                raise FloatingPointError("The env gave a NaN or infinite observation or reward.")
        except Exception as error:
            if not isinstance(error, FloatingPointError) and type(error).__name__ != "PhysicsError":  # dm_control's
                raise
            report.fault = str(error)
            self._done = True
        report.done = self._done
        report.success = self._succeeded
        report.task = self._task
        report.time_limit = self._limit
        report.strain = self._inner.strain if self._episode.duration else None
        report.render_seconds = time.perf_counter() - began - report.physics_seconds
        return report

    @property
    def _task(self) -> str:
        return str(self.attribute("task", ""))

    def let_render(self, on: bool) -> None:
        if self.lazy:
            self._inner.render_on_step = on

    def render_always(self) -> None:
        self.let_render(True)
        self.lazy = self.renders_in_step = False

    def close(self) -> None:
        claim_context(self.env)
        self.env.close()

    def reset(self, command: Reset) -> Any:
        self._begin(command)
        if self.lazy and hasattr(self._inner, "render_on_reset"):
            self._inner.render_on_reset = not command.blind
        observation, _ = self.env.reset(seed=command.seed)
        self.max_steps = self.attribute("_max_episode_steps")
        require(self.max_steps, "The env has no time limit. Set env.max_steps.")
        wanted = command.task_steps.get(self._task, command.steps)
        self._limit = min(self.max_steps, wanted or self.max_steps)
        return observation

    def _play(self, actions: np.ndarray, report: Report) -> Any:
        if not np.isfinite(actions).all():
            raise FloatingPointError("The policy gave a NaN or infinite action.")
        observation = None
        episode = self._episode
        had_succeeded = self._succeeded
        # In practice, success is then tested only after each chunk. That can miss one, but never invents one.
        coast = self.lazy and episode.blind and getattr(self._inner, "coast", None)
        for left, action in zip(range(len(actions), 0, -1), actions, strict=True):
            if self._done:
                break
            if coast and left > 1 and self._step + 1 < self._limit and coast(action):
                self._step += 1
                report.steps += 1
                continue
            if self.renders_in_step:  # an episode's last step cannot be foreseen
                self.let_render(
                    not episode.blind and (left == 1 or episode.observes_the_end or self._is_filmed(self._step + 1))
                )
            observation, reward, terminated, truncated, info = self.env.step(action.copy())  # which it may edit
            self._step += 1
            report.goal_met = bool(success_in(info))
            if self._succeeded and episode.hold:
                self._steps_held += 1
                self._done = self._steps_held >= episode.hold
            else:
                flags = as_flag(terminated, "terminated"), as_flag(truncated, "truncated")
                self._count(report, as_number(reward, "reward"), *flags)
            self._film(report, observation)
        if self._succeeded and episode.hold and not had_succeeded:
            report.keeping_action = self.attribute("keeping_action", np.copy)(actions[-1])
        return observation

    def _count(self, report: Report, reward: float, terminated: bool, truncated: bool) -> None:
        report.steps += 1
        report.reward += reward
        self._succeeded |= report.goal_met and self._step <= self._limit
        if self._episode.dense and terminated and self._succeeded:
            report.reward += max(reward, 0) * (self.max_steps - self._step)  # as if it stayed at the goal
        self._done = self._ends(report.goal_met, terminated, truncated or self._step >= self._limit)

    def _ends(self, goal_met: bool, terminated: bool, out_of_time: bool) -> bool:
        episode = self._episode
        if self._succeeded and episode.hold:
            return False
        if episode.duration:
            return goal_met or self._step >= episode.duration
        if episode.play_on:
            return out_of_time or (terminated and not self._succeeded)
        return out_of_time or terminated or (self._succeeded and not episode.dense)

    def _observe(self, observation: Any, report: Report, buffers: Mapping[str, np.ndarray]) -> None:
        if not self._episode.blind:
            for key, image in images_in(observation).items():
                buffers[key][:] = image
        report.state = as_vector(observation["agent_pos"])
        report.privileged = as_vector(self.attribute("privileged_state", tuple)())
        report.potential = as_number(self.attribute("potential", float)(), "potential()")
        report.instruction = self.attribute("task_description", "")

    def _is_filmed(self, step: int) -> bool:
        stride = max(1, round(self.fps / FILM_FPS), math.ceil(self.max_steps / _MAX_FILM_FRAMES))
        return self._episode.film and step % stride == 0

    def _film(self, report: Report, observation: Any) -> None:
        if self._is_filmed(self._step) or (self._episode.film and self._done):
            frame = (
                as_image(self.env.render(), "render()") if self.lazy else next(iter(images_in(observation).values()))
            )
            shrink = math.ceil(max(frame.shape) / _MAX_FILM_SIDE)
            report.film.append(frame[::shrink, ::shrink].copy())

    def attribute(self, name: str, default: Any = None) -> Any:
        try:
            return self.env.get_wrapper_attr(name)
        except AttributeError:
            return default


def images_in(observation: Mapping[str, Any]) -> dict[str, np.ndarray]:
    pixels = observation["pixels"]
    if isinstance(pixels, Mapping):
        return {f"observation.images.{name}": as_image(image, name) for name, image in pixels.items()}
    return {"observation.image": as_image(pixels, "pixels")}


def as_vector(value: Any) -> np.ndarray:
    return as_array(value).astype(np.float32).ravel()
