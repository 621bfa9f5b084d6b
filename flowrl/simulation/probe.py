"""Tries an env out once, at start-up. It is the same for every kind of env."""

import contextlib
import time
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from flowrl.base import seeds
from flowrl.base.errors import FlowRLError, require
from flowrl.simulation.contract import EnvFactory, EnvSpec, Reset, Strain
from flowrl.simulation.gl import current_renderer
from flowrl.simulation.simulator import Simulator, as_vector, images_in
from flowrl.simulation.units import JointUnits
from flowrl.simulation.values import SUCCESS_KEYS, as_flag, success_in

_STARTS = 4
_NOISE = 0.25  # of a step's time
_PIXEL_TOLERANCE = 8  # of 255: a GPU need not render the same scene to the last bit


def open_env(make_env: EnvFactory) -> tuple[Simulator, EnvSpec]:
    try:
        simulator = Simulator(make_env)
        return simulator, probe(simulator)
    except FlowRLError:
        raise
    except Exception as error:
        raise FlowRLError(f"Cannot make the env. {type(error).__name__}: {' '.join(str(error).split())}") from error


def probe(simulator: Simulator) -> EnvSpec:
    space = simulator.env.action_space
    if not isinstance(space, gymnasium.spaces.Box) or len(space.shape) != 1:
        raise FlowRLError(f"The env's action space is {space}. A flow policy needs a 1-D Box: wrap the env in one.")
    task_count = simulator.attribute("task_count", 1)
    env_seeds = seeds.VALIDATION[::task_count][:_STARTS]  # all of one task
    task_warnings = simulator.attribute("try_task", list)()
    observation = simulator.reset(Reset(env_seeds[0]))
    require(
        isinstance(observation, Mapping) and {"pixels", "agent_pos"} <= observation.keys(),
        "The env's observation lacks `pixels` or `agent_pos`. Use env=gym with env.cameras and env.state.",
    )
    images = images_in(observation)
    state = as_vector(observation["agent_pos"])
    instruction = simulator.attribute("task_description") or ""
    privileged = _privileged(simulator)
    standing_still = np.clip(np.zeros_like(space.low), space.low, space.high)
    info_keys, success_warning = _try_success(simulator, standing_still)
    if simulator.renders_in_step and _skipping_shows(simulator, env_seeds[0], standing_still):
        simulator.render_always()
    step_seconds, render_seconds = _costs(simulator, env_seeds[0], standing_still)
    has_strain = isinstance(simulator.attribute("strain"), Strain)
    return EnvSpec(
        cameras={key: image.shape for key, image in images.items()},
        first_state=state,
        action_low=space.low,
        action_high=space.high,
        max_steps=int(simulator.max_steps),
        fps=simulator.fps,
        instruction=instruction,
        has_potential=simulator.attribute("potential") is not None,
        info_keys=tuple(sorted(info_keys)),
        renderer=current_renderer(),
        render_seconds=render_seconds and render_seconds / len(images),
        step_seconds=step_seconds,
        skips_rendering=simulator.lazy,
        privileged_size=len(privileged),
        task_count=task_count,
        task_names=tuple(simulator.attribute("task_names") or _names_at_reset(simulator, task_count)),
        sign_actions=tuple(simulator.attribute("sign_actions", ())),
        instructions=tuple(simulator.attribute("task_descriptions", ())),
        joint_names=tuple(map(str, simulator.attribute("joint_names") or ())),
        units=units if isinstance(units := simulator.attribute("units"), JointUnits) else None,
        max_relative_target=simulator.attribute("max_relative_target"),
        guard=simulator.attribute("guard") if has_strain else None,
        can_hold=has_strain,
        warnings=tuple(filter(None, (*task_warnings, success_warning, _try_seeds(simulator, env_seeds)))),
    )


def _names_at_reset(simulator: Simulator, task_count: int) -> list[str]:
    names = []
    for task in range(task_count if task_count > 1 else 0):
        simulator.reset(Reset(task, blind=True))
        names.append(str(simulator.attribute("task", "") or task))
    return names


def _try_success(simulator: Simulator, action: np.ndarray) -> tuple[set[str], str | None]:
    """Step until the env says whether it has succeeded, which some do only at the end. Returns its info's keys."""
    keys: set[str] = set()
    for step in range(simulator.max_steps):
        try:
            _, _, terminated, truncated, info = simulator.env.step(action.copy())
            success = success_in(info)
        except FloatingPointError as error:
            return keys | {SUCCESS_KEYS[0]}, f"{error} Such episodes count as failures. Fix the env."
        keys.update(map(str, info))
        if success and not step:
            return keys, "The env's goal holds from the start, so success says nothing. Check env.success, or the env."
        if success is not None or as_flag(terminated, "terminated") or as_flag(truncated, "truncated"):
            break
    return keys, None


def _skipping_shows(simulator: Simulator, seed: int, still: np.ndarray) -> bool:
    """Whether frames that are not rendered change later ones, as with a late camera, or a reward from pixels."""

    def after_two_steps(render_both: bool) -> list[np.ndarray]:
        simulator.reset(Reset(seed))
        rewards = []
        for render in (render_both, True):
            simulator.let_render(render)
            observation, reward, *_ = simulator.env.step(moving.copy())
            rewards.append(reward)
        return [as_vector(rewards), *(image.copy() for image in images_in(observation).values())]

    space: Any = simulator.env.action_space
    moving = np.where(np.isfinite(space.high), (still + space.high) / 2, 1).astype(still.dtype)
    with contextlib.suppress(FloatingPointError):  # which has been reported
        return not _alike(after_two_steps(render_both=True), after_two_steps(render_both=False))
    return False


def _costs(simulator: Simulator, seed: int, action: np.ndarray) -> tuple[float, float | None]:
    """Seconds for a step and, if the env can leave that out of a step, for rendering all its cameras."""

    def step(render: bool) -> float:
        simulator.reset(Reset(seed, blind=True))
        simulator.let_render(render and simulator.renders_in_step)
        began = time.perf_counter()
        with contextlib.suppress(FloatingPointError):  # which has been reported
            simulator.env.step(action.copy())
            if render and not simulator.renders_in_step:
                simulator.attribute("observe")()
        return time.perf_counter() - began

    blind = min(step(render=False) for _ in range(2))
    rendering = min(step(render=True) for _ in range(2)) - blind if simulator.lazy else 0
    return blind, rendering if rendering > _NOISE * blind else None


def _try_seeds(simulator: Simulator, env_seeds: range) -> str | None:
    first, *others, again = (_start(simulator, seed) for seed in (*env_seeds, env_seeds[0]))
    if not _alike(first, again):
        return (
            "The same seed gives other initial states, so GRPO's groups, paired tests and resumed runs are not what "
            "they claim. Make reset() sample the initial state from its seed."
        )
    if all(_alike(first, other) for other in others):
        return (
            "Every seed gives the same initial state, so the test episodes are the training ones, and intervals hold "
            "for that one scene only. Make reset() sample the initial state from its seed."
        )
    return None


def _start(simulator: Simulator, seed: int) -> list[np.ndarray]:
    observation = simulator.reset(Reset(seed))
    instruction = np.array(list(str(simulator.attribute("task_description")).encode()), float)
    images = [image.copy() for image in images_in(observation).values()]
    return [as_vector(observation["agent_pos"]), _privileged(simulator), instruction, *images]


def _alike(one: list[np.ndarray], other: list[np.ndarray]) -> bool:
    def close(a: np.ndarray, b: np.ndarray) -> bool:
        return a.shape == b.shape and np.allclose(
            a, b, atol=_PIXEL_TOLERANCE if a.dtype == np.uint8 else 1e-5, equal_nan=True
        )

    return all(map(close, one, other))


def _privileged(simulator: Simulator) -> Any:
    return as_vector(simulator.attribute("privileged_state", tuple)())
