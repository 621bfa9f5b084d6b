"""Demonstrations that carry simulator state: from a dataset that has it, or from recordings replayed in a twin."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, Protocol

import cv2
import numpy as np
from lerobot.utils.constants import OBS_ENV_STATE
from tqdm import tqdm

from flowrl.base import seeds
from flowrl.base.errors import require
from flowrl.data.agreement import compare_with_env, possible_units, profile_of
from flowrl.data.recordings import open_dataset, plain_joint_names, read_logs
from flowrl.simulation.contract import STATE, EnvFactory, EnvSpec

_HOLD_STEPS = 16  # after the end of a replay
_STRIDE = 4  # steps between recorded frames
_STILL = 1e-3  # the share of a joint's range under which it has not moved


@dataclass(frozen=True)
class Trajectory:
    """Each array has a row for each step, from before its action."""

    states: np.ndarray
    simulator_states: np.ndarray
    actions: np.ndarray
    instruction: str
    success: bool


@dataclass(frozen=True)
class Clip:
    """Real frames, and the simulator's state at each."""

    seen: dict[str, np.ndarray]  # under lerobot's keys
    simulator_states: np.ndarray
    instruction: str


class Source(Protocol):
    is_simulated: bool  # whether `demonstrations` plays episodes
    remedy: str  # for when none of them succeeds

    def demonstrations(self, tries: int) -> Iterator[Trajectory]: ...

    def clips(self, cameras: Mapping[str, tuple[int, ...]], share: slice) -> Iterator[Clip]:
        """Of this `share` of its real recordings, if it has any."""


class DatasetSource:
    """A dataset that was recorded in the env itself, so its frames show nothing that the env does not."""

    is_simulated = False
    remedy = "Name a dataset with successes in algo.demonstrations."

    def __init__(self, name: str, spec: EnvSpec) -> None:
        dataset = open_dataset(name, "algo.demonstrations")
        require(
            OBS_ENV_STATE in dataset.features,
            f"algo.demonstrations={name} has no {OBS_ENV_STATE}. Record it with flowrl.demos and simulator_state=true "
            "or, for recordings of a real arm, fit a twin with flowrl.match.",
        )
        joints = plain_joint_names(spec.joint_names)
        logs = read_logs(dataset, joints=joints)
        self._trajectories = [
            Trajectory(log.states, log.simulator_states, log.actions, log.instruction or spec.instruction, log.success)
            for log in logs
            if log.simulator_states is not None
        ]
        first = self._trajectories[0]
        theirs = [column.shape[1] for column in (first.states, first.simulator_states, first.actions)]
        ours = [len(spec.first_state), spec.privileged_size, len(spec.action_low)]
        require(
            theirs == ours,
            f"algo.demonstrations has a state, a simulator state and an action of {theirs} numbers, and the env of "
            f"{ours}. Record it in this env, with the same settings.",
        )
        if spec.units:
            require(
                spec.units in possible_units(logs),
                f"{dataset.title} is not in the env's units, {spec.units}. Record it with the same env.units.",
            )
        compare_with_env(dataset.title, replace(profile_of(dataset, logs, joints), image_sizes=()), spec)

    def demonstrations(self, tries: int) -> Iterator[Trajectory]:
        return iter(self._trajectories)

    def clips(self, cameras: Mapping[str, tuple[int, ...]], share: slice) -> Iterator[Clip]:
        return iter(())


class ReplaySource:
    """
    Args:
        file: A twin's replays.
        make_env: Makes the twin as it is trained in.
        make_exact_env: Makes it without randomisation or limits.
    """

    is_simulated = True
    remedy = "The twin no longer suits its replays. Undo your edits to it, or run flowrl.match again."

    def __init__(self, file: str, make_env: EnvFactory, make_exact_env: EnvFactory) -> None:
        from flowrl.envs.so101.replays import read_replays  # which imports MuJoCo

        self._replays = read_replays(file)
        self._file = file
        self._make_env = make_env
        self._make_exact_env = make_exact_env

    def demonstrations(self, tries: int) -> Iterator[Trajectory]:
        """The recordings, bent to other starts."""
        with closing(self._make_env()) as env:
            arm = _without_rendering(env)
            for seed in tqdm(seeds.DEMONSTRATION[:tries], "Replaying from other starts", leave=False):
                observation, _ = arm.reset(seed=seed)
                actions = arm.expert_actions(np.random.default_rng([seed, 1]))
                yield _play(arm, observation, np.vstack([actions, [actions[-1]] * _HOLD_STEPS]))

    def clips(self, cameras: Mapping[str, tuple[int, ...]], share: slice) -> Iterator[Clip]:
        from flowrl.envs.so101.replays import set_up

        dataset = open_dataset(self._replays.dataset, f"{self._file}: dataset")
        stale = f"{dataset.root} is not as it was when the twin was fitted. Run flowrl.match again."
        require(
            set(cameras) <= set(dataset.cameras),
            f"{stale} Or, after renaming a camera, set algo.recordings_share=0.",
        )
        logs = {log.episode: log for log in read_logs(dataset, list(cameras))}
        with closing(self._make_exact_env()) as env:
            arm = _without_rendering(env)
            for replay in self._replays.episodes[share]:
                log = logs.get(replay.episode)
                actions = arm.units.from_radians(np.array(replay.actions))
                require(
                    log and np.allclose(log.states[0], arm.units.from_radians(np.array(replay.first_pose)), atol=0.01),
                    stale,
                )
                assert log is not None
                set_up(arm, replay)
                replayed = _play(arm, {"agent_pos": log.states[0]}, actions[: len(log.states)])
                steps = np.arange(replay.episode % _STRIDE, len(replayed.actions), _STRIDE)
                travel = np.abs(np.diff(log.states[steps], axis=0, append=np.inf)) / arm.action_space.high
                steps = steps[np.abs(travel).max(1) > _STILL]
                seen = {STATE: log.states[steps]}
                for key, (height, width, _) in cameras.items():
                    frames = dataset.frames(log.recording, key, steps.tolist(), max(height, width))
                    seen[key] = np.stack([cv2.resize(frame, (width, height)) for frame in frames])
                yield Clip(seen, replayed.simulator_states[steps], log.instruction)


def _without_rendering(env: Any) -> Any:
    env.unwrapped.render_on_step = env.unwrapped.render_on_reset = False
    return env.unwrapped


def _play(arm: Any, observation: Mapping[str, Any], actions: np.ndarray) -> Trajectory:
    states = []
    simulator_states = []
    success = False
    for action in actions:
        states.append(observation["agent_pos"])
        simulator_states.append(arm.privileged_state())
        try:
            observation, _, ended, _, info = arm.step(action)
        except FloatingPointError:
            break
        success = info["is_success"]
        if ended:
            break
    return Trajectory(
        np.array(states), np.array(simulator_states), actions[: len(states)], arm.task_description, success
    )
