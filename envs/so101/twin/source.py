"""A twin's replays as the coach's demonstrations, and recordings and attempts as frames for the teacher to label."""

import contextlib
import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from tqdm import tqdm

from flowrl.base import seeds
from flowrl.base.errors import first_few, require
from flowrl.data.agreement import possible_units
from flowrl.data.dataset import Dataset
from flowrl.data.episodes import check_positions
from flowrl.data.recordings import open_dataset, read_trajectories
from flowrl.data.sources import ReplayedAttempt
from flowrl.data.trajectory import Trajectory
from flowrl.envs.so101.env import SO101Env
from flowrl.envs.so101.replays import Replay, read_replays, set_up
from flowrl.envs.so101.settings import SO101Config
from flowrl.envs.so101.twin.attempts import follow, locate
from flowrl.envs.so101.twin.motion import Motion
from flowrl.envs.so101.twin.survey import SIDE
from flowrl.envs.so101.units import JOINTS, arm_units
from flowrl.simulation.contract import EnvFactory
from flowrl.simulation.units import JointUnits

_HOLD_STEPS = 16  # after the end of a replay
_EXAMPLES = 8  # recordings, which show how the objects look in an attempt
_STRIDE = 4  # steps between recorded frames
_STILL = 1e-3  # the share of a joint's range under which it has not moved


class ReplaySource:
    """
    Args:
        config: A twin's.
        make_env: Makes the twin as it is trained in.
        make_exact_env: Makes it without randomisation or limits.
    """

    is_simulated = True
    remedy = "The twin no longer suits its replays. Undo your edits to it, or run flowrl.match again."

    def __init__(self, config: SO101Config, make_env: EnvFactory, make_exact_env: EnvFactory) -> None:
        self._replays = read_replays(str(config.replays))
        self._config = config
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
        """It has to hold each replay's commands, under that replay's number."""
        dataset = open_dataset(self._config.recordings or self._find_the_recordings(), "env.recordings")
        units = arm_units(self._config.units)
        logs = {log.episode: log for log in read_trajectories(dataset, joints=JOINTS)}
        changed = [
            str(each.episode) for each in self._replays.episodes if not _is_of(each, logs.get(each.episode), units)
        ]
        require(
            not changed,
            f"{dataset.root} is not as it was when the twin was fitted, in episodes {first_few(changed)}. Name the "
            "original as env.recordings, or run flowrl.match again.",
        )
        return dataset

    def _find_the_recordings(self) -> str:
        saved = self._replays
        beside = Path(str(self._config.replays)).parent / (saved.beside or saved.dataset)
        name = str(beside) if beside.exists() else saved.dataset
        require(
            os.path.exists(name) or not os.path.isabs(name),
            f"The twin's recordings are no longer in {name}. Name them as env.recordings.",
        )
        return name

    def recordings(self, cameras: Mapping[str, tuple[int, ...]], share: slice) -> Iterator[Trajectory]:
        dataset = self.dataset()
        require(
            set(cameras) <= set(dataset.cameras),
            f"{dataset.root} has other cameras than the twin. After renaming one, set algo.recordings_share=0.",
        )
        side = max(max(shape) for shape in cameras.values())
        logs = {log.episode: log for log in read_trajectories(dataset, list(cameras), JOINTS, side)}
        with _without_rendering(self._make_exact_env) as arm:
            for replay in self._replays.episodes[share]:
                if (log := logs.get(replay.episode)) is None:  # its video is damaged, as the reader has said
                    continue
                actions = arm.units.from_radians(np.array(replay.actions))
                set_up(arm, replay)
                replayed = _play(arm, log.states[0], actions[: len(log)])
                yield _with_states(log, replayed.simulator_states, cameras, arm.action_space.high)

    def attempts(self, dataset: Dataset, cameras: Mapping[str, tuple[int, ...]]) -> Iterator[ReplayedAttempt]:
        recorded = self.dataset()
        require(
            set(cameras) <= set(dataset.cameras) and dataset.fps == recorded.fps,
            f"{dataset.title} has {list(dataset.cameras)} at {dataset.fps:g} fps, and the twin {list(cameras)} at "
            f"{recorded.fps:g}. Record with the same cameras and rate.",
        )
        units = arm_units(self._config.units)
        logs = read_trajectories(dataset, list(cameras), JOINTS, SIDE, of_attempts=True)
        logs = [log for log in logs if len(log) >= dataset.fps]
        require(logs, f"No attempt of {dataset.title} lasts a second. Remove it from algo.attempts.")
        require(units.name in possible_units(logs), f"{dataset.title} is not in {units.name}. Record it as the twin's.")
        check_positions(dataset.title, logs, units)
        known = {log.episode: log for log in read_trajectories(recorded, list(cameras), JOINTS, SIDE)}
        replays = [each for each in self._replays.episodes if each.episode in known][-_EXAMPLES:]
        sizes = {key: images.shape[1:] for key, images in known[replays[0].episode].images([0]).items()}
        motions = [Motion.of(_resized(log, sizes), units, round(dataset.fps)) for log in logs]
        examples = [(Motion.of(known[each.episode], units, round(dataset.fps)), each) for each in replays]
        with _without_rendering(self._make_exact_env) as arm:
            for log, motion, replay in zip(logs, motions, locate(arm, self._config, motions, examples), strict=True):
                if replay is None:
                    yield ReplayedAttempt(replace(log, pictured=()), None)
                else:
                    states, succeeds = follow(arm, motion, replay)
                    yield ReplayedAttempt(_with_states(log, states, cameras, arm.action_space.high), succeeds)


def _resized(log: Trajectory, cameras: Mapping[str, tuple[int, ...]]) -> Trajectory:
    def read(key: str, steps: Sequence[int]) -> np.ndarray:
        height, width, _ = cameras[key]
        return np.stack([cv2.resize(image, (width, height)) for image in log.videos[key](steps)])

    return replace(log, videos={key: functools.partial(read, key) for key in cameras})


def _with_states(log: Trajectory, states: Any, cameras: Mapping[str, tuple[int, ...]], span: np.ndarray) -> Trajectory:
    """Some of the steps that have one of the simulator's `states` are pictured, where the arm moves."""
    steps = np.arange(log.episode % _STRIDE, len(states), _STRIDE)
    travel = np.abs(np.diff(log.states[steps], axis=0, append=np.inf)) / span
    moving = steps[np.abs(travel).max(1) > _STILL].tolist()
    return replace(_resized(log, cameras), simulator_states=states, pictured=moving)


def _is_of(replay: Replay, log: Trajectory | None, units: JointUnits) -> bool:
    if log is None:
        return False
    steps = min(len(log), len(replay.actions))
    is_same = np.isclose(units.to_radians(log.actions[:steps]), replay.actions[:steps], atol=1e-4)
    return bool(is_same.mean() > 0.98)  # a replay has none of the log's glitches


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
