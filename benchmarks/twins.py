"""Whether `flowrl.match` gives a right twin of an untidy desk, or says that it cannot."""

import functools
import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml

from flowrl.data.dataset import Dataset, Recording
from flowrl.data.recordings import camera_name
from flowrl.envs.so101.cameras import CameraPose
from flowrl.envs.so101.kinematics import yaw_matrix
from flowrl.envs.so101.settings import SO101Config
from flowrl.envs.so101.twin.camera import Camera
from flowrl.envs.so101.twin.fit import fit_twin
from from_recordings import PAN_AXIS
from runner import Bench, Result
from untidy_desk import UntidyDesk

RIGHT_MM, RIGHT_PIXELS = 5, 2
_WORK_SPACE = np.mgrid[0.13:0.27:8j, -0.17:0.17:12j, 0:0.05:2j].reshape(3, -1).T
_NEAREST = 0.05  # metres from a camera


def twins(
    bench: Bench, first: int = 30, desks: int = 10, recordings: int = 30, videos: bool = False, width: int = 320
) -> Result:
    """Only the frames that the fit asks for are rendered, as JPEG.

    --videos records every frame as H.264, which takes ten times as long, and runs the command itself.
    """
    found = [
        bench.remember(
            f"desk_{seed}", functools.partial(_match, bench.folder / str(seed), seed, recordings, videos, width)
        )
        for seed in range(first, first + desks)
    ]
    verdicts = [each["verdict"] for each in found]
    return {name: verdicts.count(name) for name in ("right", "refused", "wrong")} | {"desks": found}


class RenderedOnDemand(Dataset):
    """A dataset that was saved without its videos."""

    def __init__(self, root: Path, desk: UntidyDesk) -> None:
        super().__init__(str(root), "dataset")
        self._desk = desk
        for name, camera in desk.cameras.items():
            self.features[f"observation.images.{name}"] = {"dtype": "video", "shape": (*camera.size, 3)}

    def recordings(self, columns: Sequence[str], cameras: Sequence[str]) -> list[Recording]:
        return super().recordings(columns, [])

    def frames(self, recording: Recording, camera: str, steps: Sequence[int], side: int | None = None) -> np.ndarray:
        images = (self._desk.frame(recording.number, step, camera_name(camera)) for step in steps)
        compressed = (cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 60])[1] for image in images)
        return np.stack([cv2.imdecode(each, cv2.IMREAD_COLOR) for each in compressed])


def _match(folder: Path, seed: int, count: int, videos: bool, width: int) -> dict[str, Any]:
    desk = UntidyDesk(seed, folder / "desk", count, width)
    recordings, task, twin = folder / "recordings", folder / "desk/owner.yaml", folder / "twin"
    if not recordings.exists():
        desk.save(recordings, videos)
    if videos:
        subprocess.run([sys.executable, "-m", "flowrl.match", f"dataset={recordings}", f"task={task}", f"dir={twin}"])
        report = json.loads((twin / "match.json").read_text())
    else:
        twin.mkdir(exist_ok=True)
        report = fit_twin(
            RenderedOnDemand(recordings, desk), str(task), SO101Config(), 50, RIGHT_MM / 1000, twin, twin
        ).as_dict()
    result = {"seed": seed, "looks": desk.looks} | {
        name: report[name] for name in ("misfits", "seconds", "cameras", "uncertainty")
    }
    if report["misfits"]:
        return result | {"verdict": "refused"}

    fitted = yaml.safe_load((twin / "env/twin.yaml").read_text())
    replays = {each["episode"]: each["places"] for each in json.loads((twin / "replays.json").read_text())["episodes"]}
    poses = fitted["camera_poses"]
    pixels = {name: pixel_error(desk, name, CameraPose(**pose)) * 320 / width for name, pose in poses.items()}
    millimetres = object_errors(desk, replays)
    failures = sum(not desk.takes[episode].success for episode in replays)
    is_right = max(millimetres.values()) <= RIGHT_MM and max(pixels.values()) <= RIGHT_PIXELS and not failures
    errors = {"pixels": pixels, "mm": millimetres, "replayed": len(replays), "failures_replayed": failures}
    return result | errors | {"verdict": "right" if is_right else "wrong"}


def in_the_twin(desk: UntidyDesk, points: np.ndarray) -> np.ndarray:
    """No recording shows the pan joint's zero, so a twin's desk is turned by that."""
    return (points - PAN_AXIS) @ yaw_matrix(np.radians(desk.world["desk"]["joint_offsets"][0])).T + PAN_AXIS


def object_errors(desk: UntidyDesk, places: dict[int, dict[str, Sequence[float]]]) -> dict[str, float]:
    """For each object, the 90th percentile over the recordings, in millimetres."""
    errors = {}
    for name in ("block", "box"):
        true = in_the_twin(desk, np.array([desk.takes[episode].poses[name][0, :3] for episode in places]))
        found = np.array([each[name] for each in places.values()])
        errors[name] = float(np.percentile(1000 * np.linalg.norm((true - found)[:, :2], axis=1), 90))
    return errors


def pixel_error(desk: UntidyDesk, name: str, pose: CameraPose) -> float:
    """The mean over the work space that is in view. For a camera on the gripper, that is in the gripper's frame."""
    true = desk.cameras[name]
    if true.on_gripper != (pose.mount == "gripper"):
        return float(max(true.size))
    points, ours = _WORK_SPACE, in_the_twin(desk, _WORK_SPACE)
    if true.on_gripper:
        seen = []
        for step in np.linspace(0.25, 0.75, 10) * len(desk.takes[0].angles):
            desk.pose(0, int(step))
            gripper = desk.data.body("gripper")
            seen.append((_WORK_SPACE - gripper.xpos) @ gripper.xmat.reshape(3, 3))
        points = ours = np.concatenate(seen)
    pixels, depth = true.project(points)
    in_view = (depth > _NEAREST) & ((pixels >= 0) & (pixels < true.size[::-1])).all(1)
    return float(np.linalg.norm(Camera.of(pose, true.size).project(ours)[0] - pixels, axis=1)[in_view].mean())
