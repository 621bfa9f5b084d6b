"""`python -m flowrl.match`: with `task`, fit a twin of a desk to its recordings; without, hold an env against one."""

if __name__ == "__main__":
    from flowrl.base import quick

    quick.answer("match")

from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from lerobot.utils.constants import OBS_IMAGES
from omegaconf import MISSING

from flowrl.base.errors import require, require_within
from flowrl.base.files import emptied_on_failure, fresh_folder, write_atomically
from flowrl.config import build, cli
from flowrl.data.agreement import compare_with_env, possible_units, profile_of
from flowrl.data.demonstrations import Demonstration
from flowrl.data.recordings import open_dataset, read_episodes, read_logs
from flowrl.envs.so101.units import JOINTS
from flowrl.reports.match import Match, side_by_side
from flowrl.reports.twin import TwinReport
from flowrl.simulation.probe import open_env
from flowrl.simulation.recipes import with_absolute_paths
from flowrl.simulation.settings import EnvConfig, SO101Config
from flowrl.simulation.simulator import images_in
from flowrl.twin.fit import fit_twin

_MOMENTS = 3
_LONGEST_DELAY = 30
_PAST_THE_LIMITS = 0.08  # of a joint's range: real arms rest a little beyond the model's, and their zeros are off
_LARGEST_PICTURE = 640
_HINTS = ("units", "meshes", "camera_poses")


@dataclass
class MatchConfig:
    dataset: str = MISSING  # the folder or hub id of a LeRobotDataset
    env: EnvConfig = MISSING
    episode: int = 0
    frame: int | None = None  # unset: the first, the middle and the last
    cameras: dict[str, str] = field(default_factory=dict)  # the dataset's name for each of the env's, where it differs
    dir: str | None = None  # unset: a new folder in outputs/
    task: str | None = None  # a YAML file with the objects' sizes and the goal. With it, a twin is fitted.
    episodes: int = 60  # the most that a twin is fitted to

    def __post_init__(self) -> None:
        require_within("", self, episode=(0, 10**9), frame=(0, 10**9), episodes=(1, 1000))
        compares = self.episode or self.frame is not None or self.cameras
        require(not (self.task and compares), "With task, a twin is fitted. Remove episode, frame and cameras.")


def run(config: MatchConfig) -> Match | TwinReport:
    return fit(config) if config.task else match(config)


def fit(config: MatchConfig) -> TwinReport:
    hints = config.env
    require(isinstance(hints, SO101Config), "A twin is an SO-101's desk. Remove env.")
    assert isinstance(hints, SO101Config)
    unread = [
        name for name, value in vars(hints).items() if value != getattr(SO101Config(), name) and name not in _HINTS
    ]
    require(
        not unread, f"env.{min(unread, default='')} is fitted, or not read. Remove it, and edit the twin afterwards."
    )
    dataset = open_dataset(config.dataset, "dataset")
    folder = fresh_folder(config.dir, "outputs", "twin").resolve()
    with emptied_on_failure(folder):
        report = fit_twin(dataset, str(config.task), with_absolute_paths(hints), config.episodes, folder)
    write_atomically(folder / "match.json", report.as_dict())
    print(report)
    return report


def match(config: MatchConfig) -> Match:
    env = config.env
    require(isinstance(env, SO101Config), "Only the so101 envs can be matched to a desk. Choose one of them.")
    assert isinstance(env, SO101Config)
    dataset = open_dataset(config.dataset, "dataset")
    logs = read_logs(dataset, list(dataset.cameras))
    require(config.episode <= logs[-1].episode, f"The dataset has {logs[-1].episode + 1} episodes. Lower episode.")
    chosen = [log for log in logs if log.episode == config.episode]
    readable = list(read_episodes(dataset, chosen, list(dataset.cameras), side=_LARGEST_PICTURE))
    require(readable, f"Episode {config.episode} is damaged. Choose another episode.")
    (recorded,) = readable
    steps = len(recorded.actions)
    first = recorded.observations[0]
    sizes = (len(first["agent_pos"]), recorded.actions.shape[1])
    require(sizes == (len(JOINTS),) * 2, f"The dataset's state and action have {sizes} numbers. Name an SO-101's.")
    require((config.frame or 0) < steps, f"The episode has {steps} frames. Lower frame.")
    frames = np.linspace(0, steps - 1, _MOMENTS).astype(int).tolist() if config.frame is None else [config.frame]

    theirs = {key.removeprefix(f"{OBS_IMAGES}."): key for key in images_in(first)}
    sources = {name: config.cameras.get(name, name) for name in (*env.cameras, *config.cameras)}
    require(
        sources.keys() == set(env.cameras) and set(sources.values()) <= theirs.keys(),
        f"The env's cameras are {env.cameras}, and the dataset has {list(theirs)}. Match them, as in "
        f"cameras.{env.cameras[0]}={next(iter(theirs))}, or shorten env.cameras.",
    )
    rows = []
    for camera, source in sources.items():
        real = [images_in(recorded.observations[frame])[theirs[source]] for frame in frames]
        simulator, spec = open_env(build.env_factory(replace(env, image_size=list(real[0].shape[:2]), randomize={})))
        with closing(simulator):
            arm: Any = simulator.env.unwrapped
            arm.reset(seed=0)
            for frame, image in zip(frames, real, strict=True):
                arm.move_arm(recorded.observations[frame]["agent_pos"])
                rows.append((f"{camera}, frame {frame}", image, arm.observe()["pixels"][camera]))

    units = possible_units(logs)
    if env.units in units:
        compare_with_env(dataset.title, profile_of(dataset, logs, JOINTS), spec)
    errors = _joint_errors(env, recorded, env.desk.get("delay", 0), dataset.fps)
    slack = _PAST_THE_LIMITS * (spec.action_high - spec.action_low)
    outside = (recorded.actions < spec.action_low - slack) | (recorded.actions > spec.action_high + slack)
    report = Match(
        units=env.units,
        mean_error=dict(zip(JOINTS, errors.mean(0).tolist(), strict=True)),
        rms_error=dict(zip(JOINTS, np.sqrt(np.square(errors).mean(0)).tolist(), strict=True)),
        best_delay=_best_delay(env, recorded, dataset.fps),
        out_of_range=float(outside.mean()),
        travel=float((np.ptp(recorded.actions, axis=0) / (spec.action_high - spec.action_low))[:-1].max()),
        fps=(dataset.fps, spec.fps),
        possible_units=units,
    )
    folder = fresh_folder(config.dir, "outputs", "match")
    side_by_side(rows).save(folder / "match.png")
    write_atomically(folder / "match.json", report.as_dict())
    print(f"{report}\nThe recording, the simulation, and one over the other: {folder / 'match.png'}")
    return report


def _best_delay(env: SO101Config, recorded: Demonstration, fps: float) -> int:
    errors: list[float] = []
    for delay in range(_LONGEST_DELAY + 1):
        errors.append(np.square(_joint_errors(env, recorded, delay, fps)[:, :-1]).mean())  # a grasp stops the gripper
        if delay >= np.argmin(errors) + 2:
            break
    return int(np.argmin(errors))


def _joint_errors(env: SO101Config, recorded: Demonstration, delay: int, fps: float) -> np.ndarray:
    """Simulated minus recorded, at each frame, when the recorded actions are played on an empty table."""
    unseen = replace(env, image_size=8, randomize={}, meshes=None, desk=env.desk | {"delay": delay})
    with closing(build.env_factory(unseen)()) as wrapped:
        arm: Any = wrapped.unwrapped
        arm.render_on_step = False
        arm.reset(seed=0)
        for number, name in enumerate(arm.extents):  # they are not where they were in the recording
            arm.put(name, (-1.0, 0.6 * number))
        states = np.array([observation["agent_pos"] for observation in recorded.observations.values()])
        arm.move_arm(states[0])
        ends = np.round(np.arange(len(states)) * arm.metadata["render_fps"] / fps).astype(int)
        played = [states[0]]
        for action, steps in zip(recorded.actions, np.diff(ends), strict=False):
            played.append([played[-1], *(arm.step(action)[0]["agent_pos"] for _ in range(steps))][-1])
    return np.array(played) - states


if __name__ == "__main__":
    cli.run("match", MatchConfig, run)
