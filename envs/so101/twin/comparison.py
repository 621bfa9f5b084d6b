"""How well the simulated desk matches a recording."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from flowrl.base.errors import require
from flowrl.base.results import Result
from flowrl.data.agreement import compare_with_env, possible_units, profile_of
from flowrl.data.dataset import Dataset
from flowrl.data.recordings import camera_name, loaded, read_trajectories
from flowrl.data.trajectory import Trajectory
from flowrl.envs.so101.plugin import SO101Plugin
from flowrl.envs.so101.settings import SO101Config
from flowrl.envs.so101.units import JOINTS
from flowrl.simulation.probe import open_env

_HEIGHT = 240
_MOMENTS = 3
_LONGEST_DELAY = 30
_PAST_THE_LIMITS = 0.08  # of a joint's range: real arms rest a little beyond the model's, and their zeros are off
_LARGEST_PICTURE = 640
_MUCH_OUTSIDE = 0.05  # of the actions
_HARDLY_MOVES = 0.02  # of a joint's range


@dataclass(frozen=True)
class Match(Result):
    units: str
    mean_error: dict[str, float]  # simulated minus recorded, by joint
    rms_error: dict[str, float]
    best_delay: int  # steps
    out_of_range: float  # the share of recorded actions
    travel: float  # of the arm joint that moves most, as a share of its range
    fps: tuple[float, float]  # the dataset's and the env's
    possible_units: list[str] = field(default_factory=list)  # that the dataset's numbers allow

    def __str__(self) -> str:
        lines = [f"Replaying the actions on an empty table, simulated minus recorded, with env.units={self.units}:"]
        lines += [
            f"  {joint:14} mean {mean:7.2f}   rms {self.rms_error[joint]:7.2f}"
            for joint, mean in self.mean_error.items()
        ]
        lines.append(f"The arm fits best with env.desk.delay={self.best_delay}.")
        if self.possible_units and self.units not in self.possible_units:
            lines.append(f"Warning: the dataset is not in {self.units}. Set env.units={self.possible_units[0]}.")
        elif self.out_of_range > _MUCH_OUTSIDE:
            lines.append(f"Warning: {self.out_of_range:.0%} of the actions are out of range. Check the calibration.")
        elif self.travel < _HARDLY_MOVES:
            lines.append("Warning: the arm hardly moves in this episode. Choose another.")
        return "\n".join(lines)


def compare(
    dataset: Dataset, env: SO101Config, episode: int, frame: int | None, cameras: Mapping[str, str]
) -> tuple[Match, Image.Image]:
    """`cameras` has the dataset's name for each of the env's, where it differs."""
    logs = read_trajectories(dataset, list(dataset.cameras), JOINTS, _LARGEST_PICTURE)
    require(episode <= logs[-1].episode, f"The dataset has {logs[-1].episode + 1} episodes. Lower episode.")
    readable = list(loaded(log for log in logs if log.episode == episode))
    require(readable, f"Episode {episode} is damaged. Choose another episode.")
    (recorded,) = readable
    sizes = (recorded.states.shape[1], recorded.actions.shape[1])
    require(sizes == (len(JOINTS),) * 2, f"The dataset's state and action have {sizes} numbers. Name an SO-101's.")
    require((frame or 0) < len(recorded), f"The episode has {len(recorded)} frames. Lower frame.")
    frames = np.linspace(0, len(recorded) - 1, _MOMENTS).astype(int).tolist() if frame is None else [frame]

    theirs = {camera_name(key): images for key, images in recorded.images(frames).items()}
    sources = {name: cameras.get(name, name) for name in (*env.cameras, *cameras)}
    require(
        sources.keys() == set(env.cameras) and set(sources.values()) <= theirs.keys(),
        f"The env's cameras are {env.cameras}, and the dataset has {list(theirs)}. Match them, as in "
        f"cameras.{env.cameras[0]}={next(iter(theirs))}, or shorten env.cameras.",
    )
    rows = []
    for camera, source in sources.items():
        real = theirs[source]
        simulator, spec = open_env(SO101Plugin(replace(env, image_size=list(real.shape[1:3]), randomize={})).make)
        with closing(simulator):
            arm: Any = simulator.env.unwrapped
            arm.reset(seed=0)
            for step, image in zip(frames, real, strict=True):
                arm.move_arm(recorded.states[step])
                rows.append((f"{camera}, frame {step}", image, arm.observe()["pixels"][camera]))

    units = possible_units(logs)
    if env.units in units:
        compare_with_env(dataset.title, profile_of(dataset, logs, JOINTS), spec)
    errors = _joint_errors(env, recorded, env.desk.get("delay", 0), dataset.fps)
    slack = _PAST_THE_LIMITS * (spec.action_high - spec.action_low)
    outside = (recorded.actions < spec.action_low - slack) | (recorded.actions > spec.action_high + slack)
    match = Match(
        units=env.units,
        mean_error=dict(zip(JOINTS, errors.mean(0).tolist(), strict=True)),
        rms_error=dict(zip(JOINTS, np.sqrt(np.square(errors).mean(0)).tolist(), strict=True)),
        best_delay=_best_delay(env, recorded, dataset.fps),
        out_of_range=float(outside.mean()),
        travel=float((np.ptp(recorded.actions, axis=0) / (spec.action_high - spec.action_low))[:-1].max()),
        fps=(dataset.fps, spec.fps),
        possible_units=units,
    )
    return match, side_by_side(rows)


def _best_delay(env: SO101Config, recorded: Trajectory, fps: float) -> int:
    errors: list[float] = []
    for delay in range(_LONGEST_DELAY + 1):
        errors.append(np.square(_joint_errors(env, recorded, delay, fps)[:, :-1]).mean())  # a grasp stops the gripper
        if delay >= np.argmin(errors) + 2:
            break
    return int(np.argmin(errors))


def _joint_errors(env: SO101Config, recorded: Trajectory, delay: int, fps: float) -> np.ndarray:
    """Simulated minus recorded, at each frame, when the recorded actions are played on an empty table."""
    unseen = replace(env, image_size=8, randomize={}, meshes=None, desk=env.desk | {"delay": delay})
    with closing(SO101Plugin(unseen).make()) as wrapped:
        arm: Any = wrapped.unwrapped
        steps = np.round(np.arange(len(recorded)) * arm.metadata["render_fps"] / fps).astype(int)  # before each frame
        arm.reset(seed=0)
        for number, name in enumerate(arm.extents):  # they are not where they were in the recording
            arm.put(name, (-1.0, 0.6 * number))
        arm.move_arm(recorded.states[0])
        actions = recorded.actions[:-1].repeat(np.diff(steps), axis=0)
        played = [recorded.states[0], *(joints for joints, _, _ in arm.play(actions))]
    return np.array(played)[steps] - recorded.states


def side_by_side(rows: list[tuple[str, np.ndarray, np.ndarray]]) -> Image.Image:
    """For each label, recorded image and simulated image: the two, and their blend."""
    widths = [round(_HEIGHT * real.shape[1] / real.shape[0]) for _, real, _ in rows]
    sheet = Image.new("RGB", (3 * max(widths), _HEIGHT * len(rows)))
    for row, ((label, *images), width) in enumerate(zip(rows, widths, strict=True)):
        real, simulated = (Image.fromarray(image).resize((width, _HEIGHT)) for image in images)
        for column, picture in enumerate((real, simulated, Image.blend(real, simulated, 0.5))):
            sheet.paste(picture, (column * width, row * _HEIGHT))
        ImageDraw.Draw(sheet).text((4, row * _HEIGHT + 2), label, stroke_width=1, stroke_fill="black")
    return sheet
