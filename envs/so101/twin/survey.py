"""Fits the cameras, the joints' zeros, the table and the objects to the frames, from coarse to fine."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from flowrl.data.recordings import camera_name
from flowrl.envs.so101.cameras import CAMERAS, CameraPose
from flowrl.envs.so101.env import SO101Env
from flowrl.envs.so101.lens import WIDEST
from flowrl.envs.so101.tasks.task_file import Start, TaskFile
from flowrl.envs.so101.twin import appearance, outlines, roll, search, sightings, solver, wrist
from flowrl.envs.so101.twin.aims import Aims
from flowrl.envs.so101.twin.camera import Camera
from flowrl.envs.so101.twin.flow import TableFlow
from flowrl.envs.so101.twin.footage import Footage
from flowrl.envs.so101.twin.grasps import symmetry
from flowrl.envs.so101.twin.motion import Motion
from flowrl.envs.so101.twin.scene import Scene

log = logging.getLogger(__name__)
SIDE = 320  # pixels: larger frames are shrunk to this
# Coarse to fine: how far edges are looked for, as a share of the frame's height, and in how many rounds.
_FIXED_ROUNDS = ((0.1, 2), (0.06, 2), (0.03, 2))
_ALL_ROUNDS = ((0.035, 2), (0.02, 2))
_LAST_ROUNDS = ((0.025, 2), (0.015, 4))
_Schedule = tuple[tuple[float, int], ...]
_FEWEST_TRACKS = 15  # in a frame
_SLICES = 32  # round a cylinder
_ROLL_SEARCHES = 5
_FEWEST_SIGHTINGS = 3  # of an object that was searched for, since the best of many spots may match a frame by chance
_GRIPPER_REACH = 3  # times as far, since things are close to such a camera


def first_scene(motions: list[Motion], task: TaskFile, meshes: str | None) -> Scene:
    """As the joints alone show it."""
    return Scene(_stage(task, {}, meshes), task, motions)


class Survey:
    """Reads the frames that a scene is fitted to. `hints` are by camera."""

    def __init__(
        self, scene: Scene, task: TaskFile, hints: Mapping[str, Mapping[str, Any]], meshes: str | None
    ) -> None:
        log.info("Reading %d pairs of frames of each camera.", len(scene.moments))
        footage = {camera_name(key): Footage.read(scene, key).evenly_exposed() for key in scene.motions[0].log.videos}
        poses = {name: _first_pose(name, each, hints.get(name, {})) for name, each in footage.items()}
        self._hinted = {name: np.array(hint["position"]) for name, hint in hints.items() if "position" in hint}
        self._fixed = {name: footage[name].steadied() for name, pose in poses.items() if pose.mount == "table"}
        flows = (TableFlow.of(name, footage[name]) for name in footage if name not in self._fixed)
        self.flows = {flow.camera: flow for flow in flows if len(flow.moment) >= _FEWEST_TRACKS * len(scene.moments)}
        """Of the cameras on the gripper, unless the table is plain."""
        self._colors = {
            name: np.array(thing.rgba[:3]) for name, thing in task.objects.items() if "color" in thing.model_fields_set
        }
        footage |= self._fixed
        self.frames = {name: each.frames for name, each in footage.items()}
        self.uncertainty = np.full(scene.places.shape[:2], np.inf)
        """Of where each object is in each episode, in metres."""
        self.scene = scene
        scene.arm = _stage(task, poses, meshes)
        for name, each in footage.items():
            scene.stands[name] = each.stands
            self._place(name, Camera.of(poses[name], each.frames.shape[1:3]))
        self.symmetries = np.array([symmetry(task.objects[name], scene.arm.extents[name].half) for name in scene.names])

    def find_the_cameras(self) -> None:
        """Those on the gripper come first, since they tell the most of the arm and of the objects."""
        scene = self.scene
        for name, flow in self.flows.items():
            if name not in self._hinted:
                log.info("Searching for the camera %r on the gripper.", name)
                scene.cameras[name], scene.lag = wrist.by_the_flow(scene, flow)
            flow.fit(scene)
        if self.flows:
            scene.places = scene.guessed_places()
            roll.find_the_roll(scene, self._frames_of(self.flows))
            self._refine(self.flows, _ALL_ROUNDS)
        for name in sorted(self._fixed):
            log.info("Searching for the fixed camera %r.", name)
            self._place(name, search.find_fixed_camera(scene, self._fixed[name], self._hinted.get(name)))
        if self._fixed:
            self._refine(self._fixed, _FIXED_ROUNDS, "cameras" if self.flows else "all")
        for _ in range(0 if self.flows or not self._fixed else _ROLL_SEARCHES):  # the camera makes up for a wrong roll
            if not roll.find_the_roll(scene, self._frames_of(self._fixed)):
                break
            self._refine(self._fixed, _FIXED_ROUNDS)
        for name in sorted(self.frames.keys() - {*self._fixed, *self.flows, *self._hinted}):
            colors = appearance.measure_colors(scene, self._frames_of(self._fixed)) | self._colors
            scene.cameras[name] = wrist.by_the_object(scene, self.frames[name], colors) or scene.cameras[name]
        log.info("Fitting the cameras, the joints' zeros, the table and the objects together.")
        self._refine(self.frames, _ALL_ROUNDS)

    def finish(self) -> None:
        """Try each object turned, and where it usually stands: a person may have dropped something beside it."""
        places = self.scene.places
        usual = np.where(np.isnan(places), np.nan, np.ma.median(np.ma.masked_invalid(places), axis=0).data)
        sightings.choose_places(self.scene, self.frames, [places + np.outer(self.symmetries / 2, [0, 0, 1]), usual])
        self._refine(self.frames, _LAST_ROUNDS)

    def place_the_objects(self) -> np.ndarray:
        """Find the unknown places, where the cameras and the arm are known. Returns whether the frames show each."""
        scene = self.scene
        classifiers = sightings.classifiers_for(scene, self.frames)  # now, or a wrong place would teach its own colours
        sightings.search_for_places(scene, self.frames, classifiers)
        turns = (np.outer(share * self.symmetries, [0, 0, 1]) for share in (-1 / 3, 1 / 3))
        sightings.choose_places(scene, self.frames, [scene.places + turn for turn in turns])
        self._refine(self.frames, _ALL_ROUNDS + _LAST_ROUNDS, "places")
        seen = sightings.sightings(scene, self.frames, classifiers)
        return sightings.shown_places(scene, seen, _FEWEST_SIGHTINGS)

    def _place(self, name: str, camera: Camera) -> None:
        self.scene.cameras[name] = replace(camera, earlier=self.scene.stands[name].first_guess())

    def _frames_of(self, cameras: Iterable[str]) -> dict[str, np.ndarray]:
        return {name: self.frames[name] for name in cameras}

    def _refine(self, cameras: Iterable[str], schedule: _Schedule, free: solver.Free = "all") -> None:
        """Each round renders the scene, looks for its outlines in the frames, and takes one step."""
        scene = self.scene
        aims = [Aims(scene)] if len(self.frames) == len(self._fixed) == 1 else []
        for share, rounds in schedule:
            classifiers = {}
            for _ in range(rounds):
                evidence: list[solver.Evidence] = [*self.flows.values(), *aims]
                for name, clip in self._frames_of(cameras).items():
                    camera = scene.cameras[name]
                    reach = max(4, round(share * camera.size[0] * (_GRIPPER_REACH if camera.on_gripper else 1)))
                    views = scene.views(name)
                    if name not in classifiers:
                        classifiers[name] = outlines.classifier_for(scene, name, clip, views, reach // 2 + 1)
                    evidence.append(outlines.find_edges(scene, name, clip, views, classifiers[name], reach))
                self.uncertainty = solver.improve(scene, evidence, free)


def _stage(task: TaskFile, poses: Mapping[str, CameraPose], meshes: str | None) -> SO101Env:
    """An env that is only ever posed and rendered, so its initial states do not matter."""
    anywhere = Start.model_validate({"x": 0, "y": 0})
    objects = {name: thing.model_copy(update={"start": anywhere}) for name, thing in task.objects.items()}
    for thing in objects.values():
        if thing.shape == "container" and not thing.is_open_box:  # ours have eight sides
            thing.shape = "cylinder"
    staged = task.model_copy(update={"objects": objects, "instruction": ["-"]})
    stage = SO101Env(
        staged,
        WIDEST.pinhole_size((SIDE, SIDE)),
        camera_poses={name: asdict(pose) for name, pose in poses.items()},
        meshes=meshes,
    )
    stage.model.vis.quality.numslices = _SLICES
    return stage


def _first_pose(name: str, footage: Footage, hint: Mapping[str, Any]) -> CameraPose:
    """The built-in camera on the same mount, but for what the `hint` says."""
    on_gripper = hint["mount"] == "gripper" if "mount" in hint else search.is_on_gripper(name, footage)
    return CameraPose(**asdict(CAMERAS["wrist" if on_gripper else "front"]) | dict(hint))
