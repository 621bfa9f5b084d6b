"""Hidden desks as hard as people's. The physics is `hidden_desk`'s, and the pictures share no code with the twin."""

import copy
import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium
import mujoco
import numpy as np
from PIL import Image
from tqdm import tqdm

import untidy_scene
from flowrl.envs.rendering import Renderer
from flowrl.envs.so101.env import SO101Env
from flowrl.envs.so101.settings import SO101Config
from hidden_desk import INSTRUCTION, MISHAPS, Person, draw_desk, new_dataset, save_as_env
from webcam import Webcam

_FAILURES = 0.2  # of the recordings
_HAND_LEAVES = 1.2  # seconds, after it has set the block


@dataclass(frozen=True)
class Take:
    """One recording, and its truth."""

    states: np.ndarray
    actions: np.ndarray
    angles: np.ndarray  # (steps, 6), in radians
    poses: dict[str, np.ndarray]  # of each object: (steps, 7)
    success: bool


class UntidyDesk:
    """The seed draws which troubles it has: see `looks`."""

    def __init__(self, seed: int, folder: Path, recordings: int = 30, width: int = 320) -> None:
        rng = np.random.default_rng([2029, seed])
        self.world = draw_desk(seed, folder)
        self.looks = _draw_looks(rng, recordings)
        task = _untidy(self.world, self.looks, folder, rng)
        save_as_env(self.world, folder)
        self.takes = _record(self.world, recordings, rng)

        poses = self.world["camera_poses"]
        heights = (width * 9 // 16 if self.looks["wide"] else width * 3 // 4, width * 3 // 4)
        cameras = [
            (name, Webcam(poses[name], (height, width), rng)) for name, height in zip(poses, heights, strict=True)
        ]
        self.cameras = dict(cameras[number] for number in self.looks["cameras"])
        """As they stand at the end."""
        self._before_the_knock = copy.deepcopy(self.cameras)
        for camera in self.cameras.values():
            if self.looks["knocked_before"] and not camera.on_gripper:
                camera.knock(rng)

        spec = untidy_scene.build(self.world, task, self.looks, rng)
        for name, camera in self.cameras.items():
            (spec.body("gripper") if camera.on_gripper else spec.worldbody).add_camera(name=name)
        spec.visual.global_.offheight = spec.visual.global_.offwidth = 2 * width
        self.model = spec.compile()
        self.data = mujoco.MjData(self.model)
        self._clutter = untidy_scene.clutter_places(rng, recordings)
        self._renderer = Renderer(self.model, effects=True)  # only the plumbing of OpenGL
        self._pinhole = functools.lru_cache(4)(self._render)

    def frame(self, episode: int, step: int, camera: str) -> np.ndarray:
        shown = step - self.looks["lag"]
        before, now = (self._pinhole(episode, max(0, each), camera) for each in (shown - 1, shown))
        return self.cameras[camera].develop(now, before, 15 * episode + step / self.looks["fps"])

    def pose(self, episode: int, step: int) -> None:
        take = self.takes[episode]
        leader = take.angles[min(step + 3, len(take.angles) - 1)]  # it is ahead
        gone = step / self.looks["fps"] / _HAND_LEAVES + episode % 2  # in every other recording it has left already
        hand = take.poses["block"][0, :3] + (0, 0, 0.03) + gone**2 * np.array([0.4, 0, 0.2])
        self._arrange(episode, take.angles[step], leader, hand, [poses[step] for poses in take.poses.values()])

    def live(self, arm: mujoco.MjData, camera: str, seconds: float) -> np.ndarray:
        """What a camera shows of a simulated `arm`, after the recordings. The leader rests, and the hand is gone."""
        self._arrange(len(self.takes) - 1, arm.qpos[:6], self.takes[0].angles[0], np.full(3, 9), _poses_in(arm))
        pinhole = self._renderer.render(self.model, self.data, camera, *self.cameras[camera].canvas)
        return self.cameras[camera].develop(pinhole, pinhole, seconds)

    def _arrange(
        self, episode: int, angles: np.ndarray, leader: np.ndarray, hand: np.ndarray, poses: list[np.ndarray]
    ) -> None:
        data = self.data
        data.qpos[:] = *angles, *leader
        data.mocap_pos[:] = hand, *(pose[:3] for pose in poses), *self._clutter[episode]
        data.mocap_quat[1:3] = [pose[3:] for pose in poses]
        for name, camera in (
            self._before_the_knock if episode < self.looks["knocked_before"] else self.cameras
        ).items():
            camera.aim(self.model.camera(name))
        mujoco.mj_kinematics(self.model, data)
        mujoco.mj_comPos(self.model, data)
        mujoco.mj_camlight(self.model, data)

    def _render(self, episode: int, step: int, camera: str) -> np.ndarray:
        self.pose(episode, step)
        return self._renderer.render(self.model, self.data, camera, *self.cameras[camera].canvas)

    def save(self, root: Path, videos: bool) -> None:
        """As `lerobot-record` would, with no word of which recordings failed."""
        sizes = {name: camera.size for name, camera in self.cameras.items() if videos}
        with new_dataset(sizes, self.looks["fps"], root) as dataset:
            for episode, take in enumerate(tqdm(self.takes, "Recording")):
                for step, (state, action) in enumerate(zip(take.states, take.actions, strict=True)):
                    images = {f"observation.images.{name}": self.frame(episode, step, name) for name in sizes}
                    dataset.add_frame(images | {"observation.state": state, "action": action, "task": INSTRUCTION})
                dataset.save_episode()


class UntidyArm(SO101Env):
    """The arm at that desk, seen by its cameras, for a policy to be scored on."""

    @classmethod
    def make(cls, desk: UntidyDesk, settings: SO101Config) -> gymnasium.Env:
        env = cls(
            settings.task,
            cameras=list(desk.cameras),
            camera_poses=settings.camera_poses,
            desk=settings.desk,
            limits=settings.limits,
        )
        env._pictures = desk
        return gymnasium.wrappers.TimeLimit(env, env.definition.steps)

    def _render(self, sizes: Mapping[str, Sequence[int]]) -> dict[str, np.ndarray]:
        shown = self._as_the_cameras_show_it()
        seconds = 15 * (self.np_random_seed % 1000) + self.data.time
        return {name: self._pictures.live(shown, name, seconds) for name in sizes}


def _poses_in(data: mujoco.MjData) -> list[np.ndarray]:
    return [np.append(body.xpos, body.xquat) for body in map(data.body, ("block", "box"))]


def _draw_looks(rng: np.random.Generator, recordings: int) -> dict[str, Any]:
    """Every desk also has shadows, clutter, a hand, the leader arm, failed recordings and `Webcam`s."""

    def sometimes(chance: float) -> bool:
        return bool(rng.uniform() < chance)

    fps = int(rng.choice([30, 30, 30, 25, 20, 15]))
    return {
        "fps": fps,
        "lag": round(rng.uniform(2, 4) * fps / 30),
        "cameras": [[0, 1], [0], [1]][rng.choice(3, p=[0.7, 0.2, 0.1])],  # the fixed one, and the wrist's
        "wide": sometimes(0.3),
        "knocked_before": int(rng.integers(3, recordings - 2)) if sometimes(0.4) else 0,
        "roll_zero": rng.uniform(-150, 150) * sometimes(0.3),
        "bowl": sometimes(0.5),
        "other_half": rng.uniform(0.1, 0.9, 3).tolist() if sometimes(0.3) else None,
        "like_the_arm": str(rng.choice(["nothing", "table", "block", "box"], p=[0.4, 0.2, 0.2, 0.2])),
    }


def _untidy(world: dict[str, Any], looks: dict[str, Any], folder: Path, rng: np.random.Generator) -> dict[str, Any]:
    """Changes the `world` and its files. Returns its task."""
    desk = world["desk"]
    desk["fps"] = looks["fps"]
    desk["camera_lag"] = looks["lag"]
    desk["delay"] = round(desk["delay"] * looks["fps"] / 30)
    desk["joint_offsets"][4] += looks["roll_zero"]
    desk["first_pose"][4] -= looks["roll_zero"]
    task, owners = (json.loads((folder / name).read_text()) for name in ("task.yaml", "owner.yaml"))
    near_the_arms = (np.array(desk["arm_color"]) + rng.uniform(-0.08, 0.08, 3)).clip(0, 1)
    if looks["like_the_arm"] == "table":
        pixels = np.asarray(Image.open(desk["table"]), float)
        tinted = pixels / pixels.mean((0, 1)) * 235 * near_the_arms
        Image.fromarray(tinted.clip(0, 255).astype(np.uint8)).save(desk["table"])
    elif looks["like_the_arm"] in task["objects"]:
        task["objects"][looks["like_the_arm"]]["color"] = near_the_arms.tolist()
    for name, content in (("task.yaml", task), ("owner.yaml", owners)):
        box = content["objects"]["box"]
        box["size"] = box["size"][::2] if looks["bowl"] else box["size"]
        (folder / name).write_text(json.dumps(content, indent=2))
    return task


def _record(world: dict[str, Any], count: int, rng: np.random.Generator) -> list[Take]:
    env = SO101Env(**world | {"meshes": None, "image_size": 8})
    env.render_on_step = env.render_on_reset = False
    takes = []
    for fails in rng.permutation(count) < _FAILURES * count:
        person = None
        while not person or person.succeeded == fails:
            start = int(rng.integers(2_000_000, 10_000_000))
            env.reset(seed=start)
            person = Person(env, world, rng)
            person.do_the_task(rng.choice(MISHAPS) if fails else None)
        rows, observation = [], env.reset(seed=start)[0]
        for action in person.actions:
            rows.append((observation["agent_pos"], env.data.qpos[:6].copy(), *_poses_in(env.data)))
            observation = env.step(action)[0]
        states, angles, block, box = map(np.array, zip(*rows, strict=True))
        takes.append(Take(states, np.array(person.actions), angles, {"block": block, "box": box}, not fails))
    return takes
