"""How well a twin fits its recordings, and what they left open."""

import shlex
from dataclasses import dataclass
from typing import Any

from flowrl.base.errors import first_few
from flowrl.base.results import Result
from flowrl.envs.so101.twin.verdict import CameraFit

_LARGE_SERVO_ERROR = 3.0  # degrees


@dataclass(frozen=True)
class TwinReport(Result):
    folder: str
    recordings: int
    replayed: int
    not_replayed: dict[str, list[int]]  # episodes, by cause
    replay_episodes: int  # that were simulated, with the retries
    cameras: dict[str, CameraFit]
    uncertainty: float  # metres by which the objects may be off
    servo_error: dict[str, float]  # rms degrees, by joint
    units: str
    limits: dict[str, float]
    desk: dict[str, Any]
    misfits: list[str]  # with any, there is no twin to train in
    undetermined: list[str]
    seconds: float
    format_version: int = 2  # of the twin's folder

    def __str__(self) -> str:
        desk = self.desk
        worst = max(self.servo_error, key=self.servo_error.__getitem__)
        lines = [f"Camera {name}: {_describe(fit)}" for name, fit in self.cameras.items()]
        lines += [
            f"The objects' places are certain to about {1000 * self.uncertainty:.1f} mm.",
            f"Servos: a delay of {desk['delay']} steps; the largest error is "
            f"{self.servo_error[worst]:.2f} degrees rms, in {worst}.",
            f"Joint zeros: {', '.join(f'{angle:+.1f}' for angle in desk['joint_offsets'])} degrees. The table is "
            f"{1000 * desk['table_height']:+.0f} mm above the arm's base.",
            f"Units: {self.units}. Limits: {self.limits['joint_speed']:.0f} degrees a second, and "
            f"{self.limits['table_force']:g} N on the table.",
            f"{self.replayed} of {self.recordings} recordings replay to success in the twin.",
        ]
        lines += [
            f"  In {len(episodes)}, {cause}: episodes {first_few(list(map(str, episodes)), 10)}."
            for cause, episodes in self.not_replayed.items()
        ]
        if self.servo_error[worst] > _LARGE_SERVO_ERROR:
            lines.append("Warning: the servos fit badly. Check env.units, and that the actions are joint positions.")
        lines += ["Not determined:", *(f"  {note}" for note in self.undetermined)]
        train = ["python", "-m", "flowrl.train", f"--config-dir={self.folder}", "env=twin", "algo=coach"]
        lines.append(f"Look at cameras.png and servos.png in {self.folder}.")
        if self.misfits:
            return "\n".join(lines)
        if self.replayed:
            train += ["preset=full_size", "train.iterations=12", "policy.path=YOUR_CHECKPOINT"]
            lines.append(f"Then train in the twin:\n{shlex.join(train)}")
        else:
            lines.append(
                "Without a replay, the coach needs algo.demonstrations, or a policy that succeeds in the twin."
            )
        return "\n".join(lines)


def _describe(fit: CameraFit) -> str:
    return f"in recordings that the fit did not use, {fit.found} of {fit.sightings} things are where the twin has them."
