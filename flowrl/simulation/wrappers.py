"""A wrapper for success that has to last, and what can be told of other people's wrappers."""

from collections.abc import Iterator
from typing import Any

import gymnasium
from gymnasium import wrappers

from flowrl.simulation.values import as_flag, success_in


class SuccessAtEnd(gymnasium.Wrapper):
    """Reports success only at an episode's last step, and only if it holds then."""

    def reset(self, **options: Any) -> Any:
        self._steps = 0
        return self.env.reset(**options)

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._steps += 1
        if (success := success_in(info)) is not None:
            out_of_time = self._steps >= self.env.get_wrapper_attr("_max_episode_steps")
            ended = out_of_time or as_flag(terminated, "terminated") or as_flag(truncated, "truncated")
            info = info | {"is_success": success and ended}
        return observation, reward, terminated, truncated, info


_HARMLESS = (
    *(wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker, wrappers.RecordEpisodeStatistics),
    *(gymnasium.ActionWrapper, gymnasium.RewardWrapper, gymnasium.Wrapper, SuccessAtEnd),
)


def layers(env: gymnasium.Env) -> Iterator[gymnasium.Wrapper]:
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env


def passes_observations(env: gymnasium.Env) -> bool:
    """Whether its wrappers can be bypassed. One with a `step` of its own may change what the policy sees."""
    harmless_steps = {kind.step for kind in _HARMLESS}
    return all(type(layer).step in harmless_steps for layer in layers(env))


def inner_envs(env: Any) -> Iterator[Any]:
    """The env and all that it wraps or adapts, from the outside in."""
    while env is not None:
        yield env
        adapted = (vars(env).get(name) for name in ("env", "_env"))
        env = next((inner for inner in adapted if hasattr(inner, "step")), None)
