"""Replays each recording's commands in the twin's physics, from where its objects were found."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from flowrl.envs.so101.env import HOLD_STEPS, SO101Env
from flowrl.envs.so101.replays import KeyStep, Replay, set_up
from flowrl.envs.so101.twin.grasps import Carry
from flowrl.envs.so101.twin.motion import Motion

_TRIES = 20
_NUDGE = np.array([0.006, 0.006, 0.1])  # the std of the last try's change to each place
NO_GRASP = "the jaws never stalled on anything"


@dataclass(frozen=True)
class Outcome:
    replay: Replay | None
    failure: str | None  # why there is none
    tries: int = 0
    jaw_error: float | None = None  # while the jaws held the object: simulated minus recorded, in radians


def replay_recording(
    env: SO101Env, motion: Motion, carries: list[Carry], places: Mapping[str, np.ndarray], turns: Mapping[str, bool]
) -> Outcome:
    """If it fails, the objects are nudged and it is tried again. `turns` says of each whether its yaw matters."""
    if not carries:
        return Outcome(None, NO_GRASP)
    if unseen := [name for carry in carries for name in (carry.name, carry.place) if name and name not in places]:
        return Outcome(None, f"the frames do not show the {unseen[0]} where the jaws took or left it")
    key_steps = []
    for carry in carries:
        key_steps.append(KeyStep(step=carry.steps.start, beside=carry.name, turns=turns[carry.name]))
        if carry.place:
            key_steps.append(KeyStep(step=carry.steps[-1], beside=carry.place, turns=False))
    actions = np.vstack([motion.commands, [motion.commands[-1]] * HOLD_STEPS])  # it may end as soon as the goal holds
    rng = np.random.default_rng(motion.log.episode)
    failures = []
    for tried in range(_TRIES):
        nudged = {name: place + rng.normal(0, _NUDGE) * (tried / _TRIES) ** 0.5 for name, place in places.items()}
        replay = Replay(
            episode=motion.log.episode,
            target=carries[0].name,
            places={name: tuple(place.tolist()) for name, place in nudged.items()},
            key_steps=key_steps,
            first_pose=motion.angles[0].tolist(),
            actions=actions.round(5).tolist(),
        )
        jaw, failure = _play(env, replay, carries)
        if failure is None:
            held = list(carries[0].steps[: len(jaw) - carries[0].steps.start])
            jaw_error = float(np.median(np.take(jaw, held) - motion.angles[held, -1])) if held else None
            return Outcome(
                replay.model_copy(update={"actions": replay.actions[: len(jaw)]}), None, tried + 1, jaw_error
            )
        failures.append(failure)
    return Outcome(None, max(sorted(failures), key=failures.count), _TRIES)


def _play(env: SO101Env, replay: Replay, carries: list[Carry]) -> tuple[list[float], str | None]:
    """The jaw's reported angle in each step, and what went wrong."""
    set_up(env, replay)
    jaw: list[float] = []
    failure = None
    checks = {carry.steps[len(carry.steps) // 4]: (carry.name, "the jaws missed the {}") for carry in carries}
    checks |= {carry.steps[-len(carry.steps) // 4]: (carry.name, "the {} slipped out of the jaws") for carry in carries}
    try:
        for step, (joints, success, _) in enumerate(env.play(env.units.from_radians(np.array(replay.actions)))):
            jaw.append(env.units.to_radians(joints)[-1])
            if success:
                return jaw, None
            if step in checks and not failure and not env.pads_touching(checks[step][0]):
                name, complaint = checks[step]
                failure = complaint.format(name)
    except FloatingPointError:
        return jaw, "the simulation diverged"
    return jaw, failure or "the object was carried, but the goal did not hold at the end"
