"""Pictures by which an owner can judge a twin."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from flowrl.envs.so101.env import SO101Env
from flowrl.envs.so101.twin.comparison import side_by_side
from flowrl.envs.so101.twin.servos import ServoFit
from flowrl.envs.so101.twin.survey import Survey
from flowrl.envs.so101.units import JOINTS

_ROWS = 3  # for each camera


def cameras(found: Survey, twin: SO101Env) -> Image.Image:
    """Recorded frames from before the objects were touched, beside the twin's, and one over the other."""
    scene = found.scene
    rows = []
    most = max(len(moment.resting) for moment in scene.moments)
    untouched = [number for number, moment in enumerate(scene.moments) if len(moment.resting) == most]
    for name, frames in found.frames.items():
        for number in np.take(untouched, np.linspace(0, len(untouched) - 1, _ROWS).astype(int)):
            moment = scene.moments[number]
            log = scene.motions[moment.episode].log
            twin.reset(seed=0)
            for thing, place in zip(scene.names, scene.places[moment.episode], strict=True):
                if np.isfinite(place).all():
                    twin.put(thing, place[:2], place[2])
            twin.move_arm(log.states[max(0, moment.step - max(0, round(scene.lag)))])
            label = f"{name}, episode {log.episode}, frame {moment.step}"
            rows.append((label, frames[number], twin.observe()["pixels"][name]))
    return side_by_side(rows)


def servos(fit: ServoFit, fps: int, file: Path) -> None:
    figure = Figure(figsize=(11, 5.5), layout="constrained")
    seconds = np.arange(len(fit.recorded)) / fps
    for number, (joint, axes) in enumerate(zip(JOINTS, figure.subplots(2, 3, sharex=True).flat, strict=True)):
        axes.plot(seconds, fit.recorded[:, number], color="0.7", linewidth=4, label="recorded")
        axes.plot(seconds, fit.simulated[:, number], label="the twin, holding nothing")
        axes.set_title(f"{joint}: {fit.rms_error[joint]:.2f}° rms")
    figure.axes[0].legend()
    figure.supxlabel("seconds")
    figure.supylabel("degrees")
    figure.savefig(file)
