"""A twin's replays as the coach's demonstrations, and its recordings as frames for the teacher to label."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from tqdm import tqdm

from flowrl.base import seeds
from flowrl.base.errors import require
from flowrl.data.dataset import Dataset
from flowrl.data.recordings import open_dataset, read_trajectories
from flowrl.data.trajectory import Trajectory
from flowrl.envs.so101.env import SO101Env
from flowrl.envs.so101.replays import read_replays, set_up
from flowrl.envs.so101.units import JOINTS
from flowrl.simulation.contract import EnvFactory

_HOLD_STEPS = 16  # after the end of a replay
_STRIDE = 4  # steps between recorded frames
_STILL = 1e-3  # the share of a joint's range under which it has not moved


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
        self._replays = read_replays(file)
        self._file = file
        self._make_env = make_env
        self._make_exact_env = make_exact_env

    def demonstrations(self, tries: int) -> Iterator[Trajectory]:
        """The recordings, bent to other initial states."""
        with _without_rendering(self._make_env) as arm:
            for seed in tqdm(seeds.DEMONSTRATION[:tries], "Replaying from other initial states", leave=False):
                observation, _ = arm.reset(seed=seed)
                actions = arm.expert_actions(np.random.default_rng([seed, 1]))
                yield _play(arm, observation["agent_pos"], np.vstack([actions, [actions[-1]] * _HOLD_STEPS]))

    def dataset(self) -> Dataset:
        return open_dataset(self._replays.dataset, f"{self._file}: dataset")

    def recordings(self, cameras: Mapping[str, tuple[int, ...]], share: slice) -> Iterator[Trajectory]:
        dataset = self.dataset()
        stale = f"{dataset.root} is not as it was when the twin was fitted. Run flowrl.match again."
        require(
            set(cameras) <= set(dataset.cameras),
            f"{stale} Or, after renaming a camera, set algo.recordings_share=0.",
        )
        side = max(max(shape) for shape in cameras.values())
        logs = {log.episode: log for log in read_trajectories(dataset, list(cameras), JOINTS, side)}
        with _without_rendering(self._make_exact_env) as arm:
            for replay in self._replays.episodes[share]:
                log = logs.get(replay.episode)
                actions = arm.units.from_radians(np.array(replay.actions))
                require(
                    log and np.allclose(log.states[0], arm.units.from_radians(np.array(replay.first_pose)), atol=0.01),
                    stale,
                )
                assert log is not None
                set_up(arm, replay)
                replayed = _play(arm, log.states[0], actions[: len(log)])
                steps = np.arange(replay.episode % _STRIDE, len(replayed), _STRIDE)
                travel = np.abs(np.diff(log.states[steps], axis=0, append=np.inf)) / arm.action_space.high
                moving = steps[np.abs(travel).max(1) > _STILL].tolist()
                images = {
                    key: [cv2.resize(image, (width, height)) for image in log.videos[key](moving)]
                    for key, (height, width, _) in cameras.items()
                }
                yield replace(log, simulator_states=replayed.simulator_states).with_images(moving, images)


@contextlib.contextmanager
def _without_rendering(make_env: EnvFactory) -> Iterator[Any]:
    with contextlib.closing(make_env()) as env:
        arm: Any = env.unwrapped
        arm.render_on_reset = False
        yield arm


def _play(arm: SO101Env, first_state: np.ndarray, actions: np.ndarray) -> Trajectory:
    states = [first_state]
    simulator_states = [arm.privileged_state()]
    success = False
    with contextlib.suppress(FloatingPointError):
        for state, success, ended in arm.play(actions):  # noqa: B007
            if ended or len(states) == len(actions):
                break
            states.append(state)
            simulator_states.append(arm.privileged_state())
    steps = len(states)
    return Trajectory(
        np.array(states), actions[:steps], [arm.task_description] * steps, success, np.array(simulator_states)
    )
