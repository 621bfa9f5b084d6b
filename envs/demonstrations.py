"""Runs an expert, and records what it saw and did."""

import copy
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium
import numpy as np

from flowrl.base.errors import require
from flowrl.data.trajectory import Trajectory
from flowrl.envs.experts import Expert, own_expert
from flowrl.simulation.simulator import as_vector, images_in
from flowrl.simulation.values import as_array, as_flag, success_in
from flowrl.simulation.wrappers import passes_observations

_FIRST_TRIES = 50
_TRIES_PER_SUCCESS = 20
_FIRST_MISSES = 10
_SCRIPT_REMEDY = "Check the task's sizes and `steps`, or give it `python.waypoints`."


def demonstrate(
    env: gymnasium.Env, seed: int, aim_error: float = 0.0, stride: int = 1, expert: Expert | None = None
) -> Trajectory:
    """Play one episode, keeping the first observation and every `stride`-th after a random offset.

    Without an `expert`, the simulator's own plays. Only the kept observations are rendered.
    """
    inner: Any = env.unwrapped
    lazy = stride > 1 and hasattr(inner, "render_on_step") and passes_observations(env)
    space = env.action_space
    if hasattr(inner, "render_on_step"):
        inner.render_on_step = inner.render_on_reset = True
    assert isinstance(space, gymnasium.spaces.Box)
    observation = env.reset(seed=seed)[0]
    rng = np.random.default_rng([seed, 1])
    act = (expert or functools.partial(own_expert, aim_error=aim_error))(env, rng)
    offset = rng.integers(stride)
    states = []
    simulator_states = []
    actions = []
    images = {}  # by step
    success = False
    for step in range(env.get_wrapper_attr("_max_episode_steps")):
        if (action := act(observation)) is None:
            break
        action = as_array(action).astype(np.float32)
        require(
            action.shape == space.shape and np.isfinite(action).all(),
            f"The expert gave {action!r}. Make it return {space.shape[0]} finite numbers.",
        )
        states.append(as_vector(observation["agent_pos"]).copy())  # an env may reuse its buffers
        if not step or step % stride == offset:
            images[step] = copy.deepcopy(images_in(observation))
        if env.has_wrapper_attr("privileged_state"):
            simulator_states.append(as_vector(env.get_wrapper_attr("privileged_state")()).copy())
        actions.append(action.clip(space.low, space.high))
        if lazy:
            inner.render_on_step = (step + 1) % stride == offset
        observation, _, terminated, truncated, info = env.step(actions[-1].copy())
        success = bool(success_in(info))
        if success or as_flag(terminated, "terminated") or as_flag(truncated, "truncated"):
            break
    instructions = [env.get_wrapper_attr("task_description")] * len(actions)
    shown = Trajectory(np.array(states), np.array(actions), instructions, success, np.array(simulator_states))
    by_camera = {camera: [each[camera] for each in images.values()] for camera in images.get(0, ())}
    return shown.with_images(list(images), by_camera)


def demonstrations(
    env: gymnasium.Env,
    env_seeds: Sequence[int],
    count: int,
    aim_error: float = 0.0,
    stride: int = 1,
    expert: Expert | None = None,
) -> Iterator[Trajectory]:
    """`count` successes. The SO-101 script's misses are kept too, since `aim_error` is there to make them."""
    is_scripted = hasattr(env.unwrapped, "expert_actions") and not getattr(env.unwrapped, "replays", None)
    kept = successes = 0
    keeps_misses = expert is None and is_scripted
    for tried, seed in enumerate(env_seeds):
        if kept == count:
            return
        require(
            tried < _FIRST_TRIES + _TRIES_PER_SUCCESS * kept,
            f"The expert succeeded in only {kept} of {tried} episodes. Check it, and env.max_steps.",
        )
        shown = demonstrate(env, seed, aim_error, stride, expert)
        successes += bool(shown.success)
        hopeless = keeps_misses and not aim_error and not successes and tried + 1 == min(count, _FIRST_MISSES) > 2
        require(not hopeless, f"The scripted expert failed {tried + 1} of {tried + 1} episodes. {_SCRIPT_REMEDY}")
        if shown.success or keeps_misses:
            kept += 1
            yield shown
