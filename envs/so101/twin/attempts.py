"""Recovers the simulator's state along a policy's attempts on the arm, by replaying their commands in the twin."""

import contextlib
from collections.abc import Sequence
from dataclasses import asdict, replace

import numpy as np

from flowrl.envs.so101.cameras import resolve_poses
from flowrl.envs.so101.env import HOLD_STEPS, SO101Env
from flowrl.envs.so101.kinematics import gripper_pose
from flowrl.envs.so101.replays import Replay, set_up
from flowrl.envs.so101.settings import SO101Config
from flowrl.envs.so101.twin.motion import Motion
from flowrl.envs.so101.twin.starts import known_places
from flowrl.envs.so101.twin.survey import Survey, first_scene

_ABOVE = 0.025  # metres over an object, from where the jaws may touch it
_CLEARLY_ABOVE = 0.04  # so that a folded arm that only settles does not count
_KNOCKED = 0.012  # metres that an object moves outside the jaws, after which nobody knows where it is
_OTHER_GRASP = np.radians(10)  # between the real jaw and the twin's
_SETTLING = 0.2  # seconds for which they may differ so


def locate(
    arm: SO101Env, config: SO101Config, attempts: Sequence[Motion], recordings: Sequence[tuple[Motion, Replay]]
) -> list[Replay | None]:
    """Where each attempt's objects began, if its frames show that. The twin's `recordings` show how they look."""
    offsets = np.radians(config.desk.get("joint_offsets", [0] * 6))
    task = arm.definition.file
    motions = [*attempts, *(motion for motion, _ in recordings)]  # a knocked camera is turned back to the last's view
    scene = first_scene([_approach(arm, motion, offsets) for motion in motions], task, config.meshes)
    scene.moments = [replace(moment, resting=frozenset(scene.names)) for moment in scene.moments]
    scene.offsets = offsets
    scene.lag = config.desk.get("camera_lag", 0)
    scene.table_height = config.desk.get("table_height", 0.0)
    for episode, (_, replay) in enumerate(recordings, len(attempts)):
        scene.places[episode] = [replay.places.get(name, [np.nan] * 3) for name in scene.names]
    expected = {name for _, replay in recordings for name in replay.places}

    poses = {name: pose.raised(scene.table_height) for name, pose in resolve_poses(config.camera_poses).items()}
    survey = Survey(scene, task, {name: asdict(pose) for name, pose in poses.items()}, config.meshes)
    is_shown = survey.place_the_objects()
    places = known_places(scene.names, np.where(is_shown[..., None], scene.places, np.nan))
    return [
        _as_replay(motion, found, recordings[0][1].target) if expected <= found.keys() else None
        for motion, found in zip(attempts, places, strict=False)
    ]


def _approach(arm: SO101Env, motion: Motion, offsets: np.ndarray) -> Motion:
    """Until the jaws first come down to the objects. A folded arm begins low."""
    loose = [name for name, thing in arm.definition.file.objects.items() if not thing.fixed]
    top = max(2 * arm.extents[name].half[2] for name in loose)
    heights = np.array([gripper_pose(arm.model, arm.data, each + offsets)[0][2] for each in motion.angles]) - top
    descents = np.flatnonzero((heights < _ABOVE) & (np.maximum.accumulate(heights) > _CLEARLY_ABOVE))
    return motion.until(max(2, descents[0])) if len(descents) else motion


def _as_replay(motion: Motion, places: dict[str, np.ndarray], target: str) -> Replay:
    return Replay(
        episode=motion.log.episode,
        target=target,
        places={name: tuple(place.tolist()) for name, place in places.items()},
        key_steps=[],
        first_pose=motion.angles[0].tolist(),
        actions=[*motion.commands.tolist(), *[motion.commands[-1].tolist()] * HOLD_STEPS],
    )


def follow(arm: SO101Env, motion: Motion, replay: Replay) -> tuple[np.ndarray, bool]:
    """The simulator's state before each step, for as long as it can be trusted, and whether the replay succeeds."""
    set_up(arm, replay)
    states = [arm.privileged_state()]
    jaw = [motion.angles[0, -1]]
    places = [arm.middle(arm.target)]
    is_loose = [True]
    success = False
    with contextlib.suppress(FloatingPointError):
        for joints, success, _ in arm.play(arm.units.from_radians(np.array(replay.actions))):
            if success:
                break
            states.append(arm.privileged_state())
            jaw.append(arm.units.to_radians(joints)[-1])
            places.append(arm.middle(arm.target))
            is_loose.append(arm.pads_touching() < 2)
    steps = min(len(states), len(motion.angles))
    moved = np.linalg.norm(np.diff(places, axis=0, prepend=places[:1]), axis=1) * is_loose
    differs = np.abs(jaw[:steps] - motion.angles[:steps, -1]) > _OTHER_GRASP
    lasting = np.lib.stride_tricks.sliding_window_view(np.pad(differs, (0, motion.fps)), round(_SETTLING * motion.fps))
    is_lost = (moved.cumsum()[:steps] > _KNOCKED) | lasting.all(1)[:steps]
    return np.array(states[: np.append(is_lost, True).argmax()]), success
